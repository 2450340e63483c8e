fn main() {
    let engine = varflow::NaiveEngine::new();
    let _ = engine.var(0).read_only().write();
}
