//! Telling what a file is from its first bytes.

use std::io::{self, Read};

use super::Problem;

/// Enough to get past the name of a binary net, to its first operator.
const HEAD_BYTES: u64 = 4096;

/// The formats that we read, and those that people mistake for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Npy,
    Zip,
    Safetensors,
    Gzip,
    Onnx,
    LfsPointer,
    Html,
    Text,
    Binary,
}

impl Content {
    /// Reads as much as [`Content::of`] looks at.
    pub(crate) fn read_head(source: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        source.take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(head)
    }

    pub(crate) fn of(head: &[u8]) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(head);
        let text = text.trim_start();
        match head {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [0x1f, 0x8b, ..] => Self::Gzip,
            // Field 1 is a version number in ONNX, and a string in a NetDef.
            [0x08, ..] => Self::Onnx,
            _ if text.contains(|c: char| c.is_ascii_control() && !c.is_whitespace()) => {
                Self::Binary
            }
            _ if text.starts_with("ir_version") => Self::Onnx,
            _ if text.starts_with("version https://git-lfs") => Self::LfsPointer,
            _ if text.starts_with('<') => Self::Html,
            _ => Self::Text,
        }
    }

    /// The error for finding this content where `expected` was asked for.
    pub(crate) fn instead_of(self, expected: &'static str) -> Problem {
        const MIXED_UP: &str = "check which file goes where";
        let (found, cure) = match self {
            Self::Npy => ("a single NumPy array (.npy)", "feed it with --input NAME=FILE"),
            Self::Zip => ("a zip archive", "feed an .npz with --inputs FILE, and unpack any other"),
            Self::Safetensors => ("a safetensors file", "feed it with --inputs FILE"),
            Self::Gzip => ("a gzip archive", "unpack it first"),
            Self::Onnx => (
                "an ONNX model",
                "convert it with Caffe2's convert-onnx-to-caffe2, or use an ONNX runtime",
            ),
            Self::LfsPointer => ("a Git LFS pointer", "fetch the real file with `git lfs pull`"),
            Self::Html => ("an HTML page", "download the raw file, not the page that shows it"),
            Self::Text => ("a text file, or an empty one", MIXED_UP),
            Self::Binary => ("some other binary file", MIXED_UP),
        };
        Problem::WrongKind { found, expected, cure }
    }
}
