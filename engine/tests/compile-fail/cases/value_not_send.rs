fn main() {
    varflow::NaiveEngine::new().var(std::rc::Rc::new(0));
}
