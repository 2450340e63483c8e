use varflow::NaiveEngine;

use super::layout::{Layout, Point};
use super::*;
use crate::net::{CompileOptions, NetDef, Partition, Workspace};

fn draw(def: NetDef) -> Drawing {
    let engine = NaiveEngine::new();
    let options = CompileOptions { partition: Some(Partition::Chains), ..Default::default() };
    Drawing::of_net(&Workspace::new(&engine).compile_with(def, &options).unwrap(), ["x"])
}

/// The boxes by their titles, and then the arrows.
fn outline(drawing: &Drawing) -> String {
    let titles = |text_box: &TextBox| {
        Vec::from_iter(text_box.lines.iter().map(|line| &*line.title)).join("+")
    };
    let arrow =
        |it: &Arrow| format!("{}{}{}", it.from, if it.is_dashed { '~' } else { '>' }, it.to);
    let boxes = drawing.boxes.iter().map(titles);
    Vec::from_iter(boxes.chain(drawing.arrows.iter().map(arrow))).join(" ")
}

#[test]
fn a_net_shows_its_skip_connections_and_its_ordering() {
    let mut def = NetDef::new("residual");
    def.add("Relu", &["x"], &["a"]);
    def.add("Exp", &["a"], &["b"]);
    def.add("Log", &["b"], &["b"]);
    def.add("Add", &["a", "b"], &["y"]);
    def.add("ConstantFill", &[], &["a"]);
    assert_eq!(outline(&draw(def)), "x Relu Exp+Log Add ConstantFill 0>1 1>2 1>3 2>3 3~4");
}

#[test]
fn names_stay_text() {
    let mut def = NetDef::new("odd");
    def.add("Relu", &["x"], &["</text><a b=\"c\">&lt;\\N\n\0名"]);
    let drawing = draw(def);
    let svg = drawing.to_svg().unwrap();
    assert!(svg.contains(r#">&lt;/text&gt;&lt;a b="c"&gt;&amp;lt;\N\n\u{0}名</text>"#), "{svg}");
    let dot = drawing.to_dot();
    assert!(dot.contains(r#">&lt;/text&gt;&lt;a b="c"&gt;&amp;lt;\\N\\n\\u{0}名</td>"#), "{dot}");
}

#[test]
fn a_trace_is_drawn_the_same_from_memory_and_from_its_file() {
    let engine = NaiveEngine::new();
    let x = engine.var(0);
    engine.start_tracing();
    engine.op("first").push(x.write(), |_| {});
    x.wait().unwrap();
    engine.op("second").push(x.write(), |_| {});
    engine.op("left").push(x.read(), |_| {});
    engine.op("right").push_nested(x.read(), |_, children| children.op("child").push((), |()| {}));
    let (trace, mut json) = (engine.stop_tracing(), Vec::new());
    trace.write_json(&mut json).unwrap();
    for drawing in [Drawing::of_trace(&trace), Drawing::of_trace_json(&*json).unwrap()] {
        assert_eq!(outline(&drawing), "first+second left right child 0>1 0>2 2~3");
    }
}

#[test]
fn boxes_of_random_graphs_never_overlap() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in 0..40 {
        let mut size = |_| Point { x: random.u8(20..).into(), y: random.u8(20..).into() };
        let sizes: Vec<_> = (0..count).map(&mut size).collect();
        let pairs = (0..count).flat_map(|to| (0..to).map(move |from| (from, to)));
        let arrows = pairs.filter(|_| random.usize(..count) < 3);
        let arrows: Vec<_> =
            arrows.map(|(from, to)| Arrow { from, to, is_dashed: false }).collect();
        let Layout { tops, size, .. } = Layout::of(&sizes, &arrows).unwrap();
        for (index, (a, a_size)) in tops.iter().zip(&sizes).enumerate() {
            assert!(a.x >= a_size.x / 2.0 && a.x + a_size.x / 2.0 <= size.x);
            for (b, b_size) in tops[..index].iter().zip(&sizes) {
                let is_beside = (a.x - b.x).abs() >= a_size.x.midpoint(b_size.x);
                assert!(is_beside || a.y >= b.y + b_size.y || b.y >= a.y + a_size.y, "{count}");
            }
        }
    }
}
