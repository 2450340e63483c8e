use super::*;

const CLEAN: &str = "name: \"n\"\nop {\n  input: \"x\"\n  output: \"y\"\n  type: \"Relu\"\n}\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<NetDef, String> {
    NetDef::read(bytes.as_ref()).map_err(|problem| problem.to_string())
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 8] = [
        format!("# old Mac\n{CLEAN}").replace('\n', "\r").into(),
        CLEAN.replace('\n', "\r\n").into(),
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace("  ", "\t").into(),
        format!("\n\n# 模型 {{ \"\n{CLEAN}# no final newline").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16,
        read(CLEAN).unwrap().to_binary(),
    ];
    for variant in variants {
        assert_eq!(read(&variant).unwrap().to_text(), CLEAN);
    }
}

#[test]
fn both_forms_keep_every_value() {
    let mut branch = NetDef::new("quote\" \\ é \u{fffd}\n");
    let floats = [0.1, -0.0, 1e-45, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    branch.add("GivenTensorFill", &[], &["y"]).set("values", floats).set("shape", [i64::MIN]);
    branch.op[0].arg[1].s = Some(vec![0, 255, b'7', 127]);
    let mut net = NetDef::new("outer").with_type("dag").with_inputs(["c"]).with_outputs(["y"]);
    net.add("If", &["c"], &["y"]).set("then_net", branch).seed(3).after("c");
    assert_eq!(read(net.to_text()).unwrap().to_binary(), net.to_binary());
    assert_eq!(read(net.to_binary()).unwrap().to_binary(), net.to_binary());
}

#[test]
fn a_binary_net_may_look_like_text() {
    let net = NetDef::new("n".repeat(40));
    assert_eq!(read(net.to_binary()), Ok(net));
}

#[test]
fn cuda_gpu_id_is_the_device_id() {
    let text = |field| {
        let option = format!("device_option {{ device_type: 1 {field}: 2 }}");
        format!("{option} op {{ {option} arg {{ n {{ op {{ {option} }} }} }} }}")
    };
    assert_eq!(read(text("cuda_gpu_id")).unwrap(), read(text("device_id")).unwrap());
}

#[test]
fn errors_name_the_cause() {
    let binary = read(CLEAN).unwrap().to_binary();
    let deep = "op { arg { n { ".repeat(10_000);
    let cases: [(&[u8], &str); 11] = [
        (b"name: \"n\"\nop { inptu: \"x\" }", "line 2, column 6: field 'inptu'"),
        (b"op {\n  input: \"x\"\n", "line 2, column 13"),
        (b"name: \"caf\xe9\"", "save the file as UTF-8"),
        (deep.as_bytes(), "nested more than 99"),
        (&binary[..binary.len() - 2], "cut short"),
        (b"\x12\xff\xff\xff\xff\xff\xff\xff\x7f", "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"layer { name: \"conv1\" }", "Caffe 1"),
        (b"\x0a\x01n\xa2\x06\x03\x0a\x01c", "Caffe 1"),
    ];
    for (bytes, expected) in cases {
        let message = read(bytes).unwrap_err();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}
