//! Scalable vector graphics.

use super::layout::{Layout, Point};
use super::{Drawing, TextBox};
use crate::files::Problem;

/// Of the 11-pixel monospaced font, with a little to spare.
const COLUMN: f64 = 6.7;
const LINE: f64 = 14.0;
const PADDING: f64 = 6.0;

const HEAD: &str = r##"<style>
text { font: 11px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #111827; white-space: pre }
.note { fill: #4b5563 } .heading { fill: #6b7280; font-size: 9px }
rect { stroke: #6b7280 } .arrow { fill: none; stroke: #4b5563; marker-end: url(#tip) }
</style>
<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="7" markerHeight="7" orient="90">
<path d="M0 0L6 3L0 6z" fill="#4b5563"/></marker>
<rect width="100%" height="100%" fill="white" style="stroke: none"/>
"##;

impl Drawing {
    /// The picture as SVG.
    ///
    /// # Errors
    /// If its boxes and the rows that its arrows cross come to more than 10,000.
    pub fn to_svg(&self) -> Result<String, Problem> {
        let sizes: Vec<_> = self.boxes.iter().map(TextBox::size).collect();
        let Layout { size: Point { x: width, y: height }, tops, routes } =
            Layout::of(&sizes, &self.arrows)?;
        let size = format!(r#"width="{width:.0}" height="{height:.0}""#);
        let mut svg = format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n{HEAD}");
        for (arrow, route) in self.arrows.iter().zip(routes) {
            let dashes = if arrow.is_dashed { r#" stroke-dasharray="4 3""# } else { "" };
            svg += &format!("<path class=\"arrow\" d=\"{}\"{dashes}/>\n", path(&route));
        }
        svg.extend(self.boxes.iter().zip(tops).map(|(text_box, top)| text_box.to_svg(top)));
        Ok(svg + "</svg>\n")
    }
}

fn path(route: &[(Point, f64)]) -> String {
    let (Point { x, y }, end) = route[0];
    let bends = route.windows(2).map(|pair| {
        let ((Point { x: from, .. }, above), (Point { x, y }, end)) = (pair[0], pair[1]);
        // The last few pixels are straight, for the tip.
        let (y, middle) = (y - 5.0, above.midpoint(y - 5.0));
        format!("C{from:.0} {middle:.0} {x:.0} {middle:.0} {x:.0} {y:.0}V{end:.0}")
    });
    [format!("M{x:.0} {y:.0}V{end:.0}")].into_iter().chain(bends).collect()
}

impl TextBox {
    /// The widths of its titles and of its notes.
    fn columns(&self) -> [f64; 2] {
        let widths = self.lines.iter().map(|line| [&line.title, &line.note].map(|it| width(it)));
        let [titles, notes] = widths.fold([0.0_f64; 2], |[a, b], [c, d]| [a.max(c), b.max(d)]);
        [if notes > 0.0 { titles + COLUMN } else { titles }, notes]
    }

    fn size(&self) -> Point {
        let heading = self.kind.heading();
        let text = self.columns().iter().sum::<f64>().max(heading.as_deref().map_or(0.0, width));
        let lines = self.lines.len() + usize::from(heading.is_some());
        Point { x: text + 2.0 * PADDING, y: lines as f64 * LINE + PADDING }
    }

    fn to_svg(&self, top: Point) -> String {
        let (Point { x: width, y: height }, colour) = (self.size(), self.kind.colour());
        let (left, [titles, _]) = (top.x - width / 2.0, self.columns());
        let mut svg = format!("<g transform=\"translate({left:.0} {:.0})\">", top.y);
        svg +=
            &format!(r#"<rect width="{width:.0}" height="{height:.0}" rx="5" fill="{colour}"/>"#);
        let mut baselines = (1..).map(|line| f64::from(line) * LINE);
        let mut write = |class: &str, x: f64, y: f64, text: &str| {
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            svg += &format!("\n<text{class} x=\"{:.0}\" y=\"{y:.0}\">{text}</text>", x + PADDING);
        };
        for (heading, y) in self.kind.heading().iter().zip(&mut baselines) {
            write(r#" class="heading""#, 0.0, y - 2.0, heading);
        }
        for (line, y) in self.lines.iter().zip(baselines) {
            write("", 0.0, y, &line.title);
            write(r#" class="note""#, titles, y, &line.note);
        }
        svg + "</g>\n"
    }
}

fn width(text: &str) -> f64 {
    unicode_width::UnicodeWidthStr::width(text) as f64 * COLUMN
}
