//! Misuse that must not compile. `TRYBUILD=overwrite` refreshes the expected messages.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile-fail/cases/*.rs");
}
