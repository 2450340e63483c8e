//! Nets on disk: binary or text protobuf, whatever the file is called.

mod binary;
mod text;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use prost::Message;

use super::proto::{Argument, NetDef};
use crate::files::{self, Content, FileError, Problem};

/// The largest net file that is read, which is protobuf's own limit.
pub const MAX_NET_BYTES: u64 = 1 << 31;

impl NetDef {
    /// Reads a net. The content, not the file's name, tells binary from text.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let read = || {
            let file = File::open(path)?;
            if file.metadata()?.len() > MAX_NET_BYTES {
                return Err(too_large());
            }
            Self::read(file)
        };
        read().map_err(|problem| problem.in_file(path))
    }

    /// Reads a net, binary or text, from memory or a stream.
    pub fn read(mut source: impl Read) -> Result<Self, Problem> {
        let head = Content::read_head(&mut source)?;
        let mut source = BufReader::new(head.chain(source).take(MAX_NET_BYTES + 1));
        match Content::of(&head) {
            Content::Binary => binary::read(source),
            Content::Text => {
                let mut bytes = Vec::new();
                source.read_to_end(&mut bytes)?;
                text::read(&bytes).or_else(|problem| {
                    // A binary net without operators can consist of printable bytes alone.
                    Self::decode(&*bytes)
                        .ok()
                        .filter(|net| net.encode_to_vec() == bytes)
                        .ok_or(problem)
                })
            }
            other => Err(other.instead_of("a Caffe2 net")),
        }
    }

    /// Parses protobuf's text format.
    pub fn from_text(text: &str) -> Result<Self, Problem> {
        text::read(text.as_bytes())
    }

    /// The net in protobuf's text format.
    pub fn to_text(&self) -> String {
        text::print(self)
    }

    /// The net in protobuf's binary format.
    pub fn to_binary(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Writes the net as text. An existing file is replaced only on success.
    pub fn save_text(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        save(path.as_ref(), self.to_text().as_bytes())
    }

    /// Writes the net in binary. An existing file is replaced only on success.
    pub fn save_binary(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        save(path.as_ref(), &self.to_binary())
    }
}

impl Argument {
    /// If this is a recurrent operator's step net held as a string, makes it a net argument.
    pub fn parse_step_net(&mut self) -> Result<(), Problem> {
        if matches!(self.name(), "step_net" | "backward_step_net") {
            if !self.s().is_empty() {
                self.n = Some(Box::new(NetDef::read(self.s())?));
            }
            self.s = None;
        }
        Ok(())
    }
}

fn save(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    files::write_atomically(path, |file| Ok(file.write_all(bytes)?))
}

fn too_large() -> Problem {
    io::Error::new(io::ErrorKind::FileTooLarge, "a net is limited to 2 GiB").into()
}

#[cfg(test)]
mod tests;
