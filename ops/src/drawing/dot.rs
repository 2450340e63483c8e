//! Graphviz's DOT language.

use super::{Arrow, Drawing, Line, escape};

impl Drawing {
    /// The graph in Graphviz's DOT language, at any size.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n");
        dot += "  node [shape=plain, fontname=monospace, fontsize=11];\n";
        for (index, text_box) in self.boxes.iter().enumerate() {
            dot += &format!("  n{index} [label=<<table cellborder=\"0\" cellspacing=\"0\">\n");
            dot.extend(text_box.lines.iter().map(row));
            dot += "  </table>>];\n";
        }
        for Arrow { from, to, is_dashed } in &self.arrows {
            let style = if *is_dashed { " [style=dashed]" } else { "" };
            dot += &format!("  n{from} -> n{to}{style};\n");
        }
        dot + "}\n"
    }
}

fn row(line: &Line) -> String {
    let cell = |text: String| {
        // Graphviz expands backslashes even here, and takes `]` for the end of a section.
        let text = escape(&text).replace('\\', "\\\\").replace(']', "&#93;");
        format!(r#"<td align="left" bgcolor="{}">{text}</td>"#, line.kind.colour())
    };
    format!("    <tr>{}</tr>\n", line.cells().map(cell).concat())
}
