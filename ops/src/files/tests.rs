use std::fs;
use std::io::Write;

use super::*;

fn npy(descriptor: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descriptor}, 'fortran_order': {fortran}, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn with_file<T>(bytes: &[u8], load: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    load(file.path())
}

#[test]
fn every_type_and_name_survives_both_formats() {
    let arrays = [
        ("", Array::from_slice([2], &[true, false])),
        ("../a/b:0", Array::from_slice([1, 2], &[1.5f32, -0.0])),
        ("b.npy", Array::from_slice([], &[i64::MIN])),
        ("c\\\"\n", Array::from_slice::<i32>([3, 0], &[])),
        ("d/", Array::from_slice([1], &[255u8])),
        ("重み", Array::from_slice([1], &[0.1f64])),
    ]
    .map(|(name, array)| (name.to_owned(), array.unwrap()));
    let folder = tempfile::tempdir().unwrap();
    for name in ["state.npz", "state.safetensors"] {
        let path = folder.path().join(name);
        save_arrays(&path, arrays.iter().map(|(name, array)| (&**name, array))).unwrap();
        assert_eq!(load_arrays(&path).unwrap(), arrays);
    }
}

#[test]
fn big_endian_fortran_and_compressed_arrays_load_right() {
    let columns: Vec<u8> = [1, 4, 2, 5, 3, 6].into_iter().flat_map(i32::to_be_bytes).collect();
    let bytes = npy("'>i4'", "True", "(2, 3)", &columns);
    let expected = Array::from_slice([2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(with_file(&bytes, |path| load_array(path)).unwrap(), expected);

    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let deflated = zip::CompressionMethod::Deflated;
    let options = zip::write::SimpleFileOptions::DEFAULT.compression_method(deflated);
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(&bytes).unwrap();
    let bytes = archive.finish().unwrap().into_inner();
    assert_eq!(with_file(&bytes, |path| load_arrays(path)).unwrap(), [("x".into(), expected)]);
}

#[test]
fn any_nonzero_byte_is_true() {
    let loaded = with_file(&npy("'|b1'", "False", "(2,)", &[0, 7]), |path| load_array(path));
    assert_eq!(loaded.unwrap().as_slice::<bool>().unwrap(), [false, true]);
}

#[test]
fn errors_name_the_cause() {
    let cases = [
        (npy("'<f4'", "False", "(2,)", &[0; 7]), "too short"),
        (npy("'<f4'", "False", "(2,)", &[0; 9]), "too long"),
        (npy("'<f2'", "False", "(2,)", &[0; 4]), "astype"),
        (npy("'|O'", "False", "()", &[]), "'|O' are not supported"),
        (npy(&"[".repeat(9000), "False", "()", &[]), "structured"),
        (npy("'<f4'", "False", "(4294967296, 4294967296)", &[]), "beyond the limit"),
        (npy("'<f4'", "False", "(-1,)", &[]), "header is damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "header is damaged"),
        (b"PK\x03\x04".to_vec(), "--inputs"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
    ];
    for (bytes, expected) in cases {
        let message = with_file(&bytes, |path| load_array(path)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}
