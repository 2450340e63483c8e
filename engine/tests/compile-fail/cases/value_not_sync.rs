use std::cell::Cell;

fn main() {
    let engine = varflow::NaiveEngine::new();
    let x = engine.var(Cell::new(0));
    engine.push(x.write(), |x| x.set(1));
    engine.push(x.read(), |x| x.set(2));
}
