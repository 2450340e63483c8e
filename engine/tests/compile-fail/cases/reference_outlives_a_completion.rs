fn main() {
    let engine = varflow::NaiveEngine::new();
    engine.push_async(engine.var(0).write(), |mut completion| {
        let value = completion.values();
        completion.complete(Ok(()));
        *value = 1;
    });
}
