use std::sync::mpsc::channel;

fn main() {
    let engine = varflow::NaiveEngine::new();
    let x = engine.var(0);
    let (sender, _receiver) = channel();
    engine.push(x.read(), move |x| sender.send(x).unwrap());
    let (sender, _receiver) = channel();
    engine.push_nested(x.write(), move |x, children| sender.send(children.var(x)).unwrap());
    let _ = x.with(|x| x);
}
