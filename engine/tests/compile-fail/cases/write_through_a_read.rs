fn main() {
    let engine = varflow::NaiveEngine::new();
    let x = engine.var(0);
    engine.push(x.read(), |x| *x = 1);
    engine.push_nested(x.read(), |x, children| children.push((), move |()| *x = 1));
}
