//! Scalable vector graphics.

use super::layout::{Layout, Point};
use super::{Drawing, TextBox, escape};
use crate::files::Problem;

/// Of the 11-pixel monospaced font, with a little to spare.
const COLUMN: f64 = 6.7;
const LINE: f64 = 17.0;
const BASELINE: f64 = 12.5;
const PADDING: f64 = 6.0;

const HEAD: &str = r##"<style>
text { font: 11px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #111827; white-space: pre }
.note { fill: #4b5563 } .part { fill: #6b7280 } .frame { fill: none; stroke: #6b7280 }
 .arrow { fill: none; stroke: #4b5563; marker-end: url(#tip) }
</style>
<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="7" markerHeight="7" orient="90">
<path d="M0 0L6 3L0 6z" fill="#4b5563"/></marker>
<rect width="100%" height="100%" fill="white"/>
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
    /// Where each of its columns starts, and where the last ends.
    fn columns(&self) -> [f64; 4] {
        let mut edges = [PADDING; 4];
        for column in 0..3 {
            let widest =
                self.lines.iter().map(|line| width(&line.cells()[column])).fold(0.0, f64::max);
            edges[column + 1] = edges[column] + if widest > 0.0 { widest + PADDING } else { 0.0 };
        }
        edges
    }

    fn size(&self) -> Point {
        Point { x: self.columns()[3], y: self.lines.len() as f64 * LINE }
    }

    fn to_svg(&self, top: Point) -> String {
        let (Point { x: width, y: height }, columns) = (self.size(), self.columns());
        let mut svg =
            format!("<g transform=\"translate({:.0} {:.0})\">", top.x - width / 2.0, top.y);
        for (line, y) in self.lines.iter().zip((0..).map(|row| f64::from(row) * LINE)) {
            let (colour, baseline) = (line.kind.colour(), y + BASELINE);
            svg += &format!(
                "\n<rect y=\"{y}\" width=\"{width:.0}\" height=\"{LINE}\" fill=\"{colour}\"/>"
            );
            for ((cell, class), x) in
                line.cells().iter().zip(["title", "note", "part"]).zip(columns)
            {
                let cell = escape(cell);
                svg += &format!(r#"<text class="{class}" x="{x:.0}" y="{baseline}">{cell}</text>"#);
            }
        }
        svg + &format!("\n<rect class=\"frame\" width=\"{width:.0}\" height=\"{height}\"/></g>\n")
    }
}

fn width(text: &str) -> f64 {
    unicode_width::UnicodeWidthStr::width(text) as f64 * COLUMN
}
