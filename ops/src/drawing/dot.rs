//! Graphviz's DOT language.

use super::{Arrow, Drawing, Line};

impl Drawing {
    /// The graph in Graphviz's DOT language, at any size.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n");
        dot += "  node [shape=box, style=\"filled,rounded\", fontname=monospace, fontsize=11];\n";
        for (index, text_box) in self.boxes.iter().enumerate() {
            let lines =
                text_box.lines.iter().map(|Line { title, note }| format!("{title}  {note}"));
            // Graphviz limits the length of one string, and joins several at a `+`.
            let label: Vec<_> =
                text_box.kind.heading().into_iter().chain(lines).map(quote).collect();
            let (label, colour) = (label.join(" + "), text_box.kind.colour());
            dot += &format!("  n{index} [label={label}, fillcolor=\"{colour}\"];\n");
        }
        for Arrow { from, to, is_dashed } in &self.arrows {
            let style = if *is_dashed { " [style=dashed]" } else { "" };
            dot += &format!("  n{from} -> n{to}{style};\n");
        }
        dot + "}\n"
    }
}

/// One left-aligned line of a label, where Graphviz also expands entities.
fn quote(line: String) -> String {
    format!(
        "\"{}\\l\"",
        line.trim_end().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    )
}
