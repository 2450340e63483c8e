fn main() {
    let engine = varflow::NaiveEngine::new();
    let outer = 0;
    engine.push((), |()| println!("{outer}"));
    let _ = engine.scope(|scope| {
        let inner = 0;
        scope.var(&inner);
    });
    engine.push_nested((), |(), children| {
        let local = 0;
        children.push((), |()| println!("{local}"));
    });
}
