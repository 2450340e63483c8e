fn main() {
    let shared = std::rc::Rc::new(0);
    varflow::NaiveEngine::new().push((), move |()| drop(shared));
}
