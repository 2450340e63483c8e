fn main() {
    let engine = varflow::NaiveEngine::new();
    let _ = engine.scope(|scope| scope);
    let _ = engine.scope(|scope| scope.operator((), |()| {}));
}
