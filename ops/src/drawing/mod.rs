//! Pictures of nets, and of the operations in a trace, as SVG or Graphviz's DOT.
//!
//! Operations that follow each other without a branch share a box. A net's operators are coloured
//! by part. A dashed arrow orders two operations without passing a value.
//!
//! ```
//! use varflow_ops::drawing::Drawing;
//!
//! let engine = varflow::ThreadedEngine::new()?;
//! let x = engine.var(1);
//! engine.start_tracing();
//! engine.op("double").push(x.write(), |x| *x *= 2);
//! engine.op("show").push(x.read(), |x| println!("{x}"));
//! engine.wait_all()?;
//! assert!(Drawing::of_trace(&engine.stop_tracing()).to_svg()?.contains("double"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dot;
mod layout;
mod net;
mod svg;
mod trace;

use std::io::Write;
use std::mem::discriminant;
use std::path::Path;

use crate::files::{self, FileError, Problem};

/// A graph that is ready to be drawn.
#[derive(Clone, Debug, Default)]
pub struct Drawing {
    boxes: Vec<TextBox>,
    /// Each leads to a later box.
    arrows: Vec<Arrow>,
}

/// One operation, or one input.
#[derive(Clone, Debug)]
struct Line {
    kind: Kind,
    title: String,
    note: String,
}

#[derive(Clone, Debug)]
struct TextBox {
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Input,
    Part(usize),
    Operation,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Arrow {
    from: usize,
    to: usize,
    is_dashed: bool,
}

impl Drawing {
    /// Puts unbranched runs of one kind into boxes. Each arrow leads to a later node.
    fn of_nodes(nodes: Vec<Line>, mut arrows: Vec<Arrow>) -> Self {
        arrows.sort_unstable();
        arrows.dedup_by_key(|arrow| (arrow.from, arrow.to));
        let (mut leaving, mut entering) = (vec![0; nodes.len()], vec![vec![]; nodes.len()]);
        for arrow in &arrows {
            leaving[arrow.from] += 1;
            entering[arrow.to].push(*arrow);
        }
        let (mut boxes, mut box_of) = (Vec::<TextBox>::new(), Vec::<usize>::new());
        for (line, entering) in nodes.into_iter().zip(entering) {
            let joined = match entering[..] {
                [Arrow { from, is_dashed: false, .. }] if leaving[from] == 1 => Some(box_of[from]),
                _ => None,
            };
            let is_alike = |index: &usize| {
                discriminant(&boxes[*index].lines[0].kind) == discriminant(&line.kind)
            };
            let index = joined.filter(is_alike).unwrap_or_else(|| {
                boxes.push(TextBox { lines: Vec::new() });
                boxes.len() - 1
            });
            boxes[index].lines.push(line);
            box_of.push(index);
        }
        let moved =
            |arrow: Arrow| Arrow { from: box_of[arrow.from], to: box_of[arrow.to], ..arrow };
        let arrows = arrows.into_iter().map(moved).filter(|arrow| arrow.from != arrow.to).collect();
        Self { boxes, arrows }
    }

    /// Writes DOT if the extension is `.dot` or `.gv`, and SVG if it is `.svg`. An existing file is
    /// replaced only on success.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let path = path.as_ref();
        let text = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("dot" | "gv") => Ok(self.to_dot()),
            Some("svg") => self.to_svg(),
            _ => Err(Problem::malformed("a drawing's name must end in .svg or .dot")),
        };
        let text = text.map_err(|problem| problem.in_file(path))?;
        files::write_atomically(path, |file| Ok(file.write_all(text.as_bytes())?))
    }
}

impl Line {
    fn new(kind: Kind, title: &str, note: &str) -> Self {
        Self { kind, title: legible(title), note: legible(note) }
    }

    /// Its title, its note and its part.
    fn cells(&self) -> [String; 3] {
        let part =
            if let Kind::Part(index) = self.kind { format!("part {index}") } else { "".into() };
        [self.title.clone(), self.note.clone(), part]
    }
}

/// Text as XML holds it, in SVG and in Graphviz's tables.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Spells out what neither format can hold or show, and leaves the middle out of a long name.
fn legible(text: &str) -> String {
    const KEPT: usize = 24;
    let mut shown = Vec::new();
    for character in text.chars() {
        match character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    if shown.len() > 2 * KEPT + 1 {
        shown.splice(KEPT..shown.len() - KEPT, ['…']);
    }
    shown.into_iter().collect()
}

impl Kind {
    fn colour(self) -> &'static str {
        const PARTS: [&str; 7] =
            ["#dbeafe", "#dcfce7", "#fef3c7", "#ede9fe", "#ffedd5", "#cffafe", "#fce7f3"];
        match self {
            Self::Input => "#f3f4f6",
            Self::Part(index) => PARTS[index % PARTS.len()],
            Self::Operation => PARTS[0],
            Self::Failed => "#fca5a5",
        }
    }
}

#[cfg(test)]
mod tests;
