//! Generates `docs/operators.md` from the declarations, and fails if the file is stale.

use std::fmt::Write;
use std::{env, fs};

use super::{Declaration, FAMILIES, InPlace, Registry};
use crate::net::NET_OPERATORS;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
const UPDATE: &str = "VARFLOW_UPDATE_DOCS=1 cargo test -p varflow-ops --lib reference";

fn page() -> Result<String, std::fmt::Error> {
    let others = NET_OPERATORS.map(|name| format!("`{name}`")).join(", ");
    let mut page = format!(
        "# Operators\n\n\
         Generated from the declarations in `ops/src/operators/` by\n`{UPDATE}`.\n\n\
         Names, inputs and arguments are Caffe2's. In a signature, `?` marks what is optional, `+` one or\n\
         more and `*` any number. An unknown argument is ignored, and one in the wrong field is an error.\n\
         Booleans are integers. To add an operator, see the `varflow_ops::operators` module.\n\n\
         The compiler of [nets](nets.md) implements these itself:\n{others}.\n"
    );
    for (family, declare) in FAMILIES {
        let mut registry = Registry::default();
        declare(&mut registry);
        writeln!(page, "\n## {family}")?;
        for declaration in registry.declarations() {
            describe(&mut page, declaration)?;
        }
    }
    Ok(page)
}

fn describe(page: &mut String, declaration: &Declaration) -> std::fmt::Result {
    let (name, signature) = (declaration.name(), declaration.signature_text());
    let doc = match (declaration.documentation().trim_end(), name.strip_suffix("Gradient")) {
        ("", Some(forward)) => format!("The gradient of `{forward}`."),
        ("", None) => panic!("{name} has no documentation"),
        (doc, _) => doc.into(),
    };
    write!(page, "\n### {name}\n\n`{signature}`")?;
    let (inputs, outputs) = signature.split_once("->").expect("a signature has an arrow");
    let label = |names: &'static str, at| {
        let name = names.split(',').nth(at).expect("an in-place pair is in the signature");
        name.trim().trim_end_matches(['?', '+', '*'])
    };
    for &(input, output, how) in declaration.in_place_pairs() {
        let verb = if how == InPlace::Required { "must" } else { "may" };
        write!(page, "; `{}` {verb} be overwritten", label(inputs, input))?;
        if outputs.contains(',') && label(outputs, output) != label(inputs, input) {
            write!(page, " by `{}`", label(outputs, output))?;
        }
    }
    writeln!(page, "\n\n{doc}")?;
    if !declaration.arguments().is_empty() {
        writeln!(page, "\n| Argument | Default | Meaning |\n| --- | --- | --- |")?;
    }
    for argument in declaration.arguments() {
        let default = argument.default.as_ref().map_or(String::new(), |value| format!("`{value}`"));
        let doc = if argument.implemented { argument.doc } else { "No other value is supported." };
        writeln!(page, "| `{}` | {default} | {doc} |", argument.name)?;
    }
    Ok(())
}

#[test]
fn the_reference_is_current() {
    let page = page().unwrap();
    if env::var_os("VARFLOW_UPDATE_DOCS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    let current = fs::read_to_string(PATH).is_ok_and(|file| file.lines().eq(page.lines()));
    assert!(current, "docs/operators.md is stale; run `{UPDATE}`");
}
