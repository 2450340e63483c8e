//! Binary nets, decoded one top-level field at a time so that the file is never held beside the
//! weights that it contains.

use std::io::{BufRead, Read};

use prost::Message;

use super::{MAX_NET_BYTES, too_large};
use crate::files::Problem;
use crate::net::proto::NetDef;

const LAST_KNOWN_FIELD: u64 = 9;

pub(super) fn read(mut source: impl BufRead) -> Result<NetDef, Problem> {
    let mut net = NetDef::default();
    let mut field = Vec::new();
    let mut offset = 0;
    let mut has_foreign_fields = false;
    while !source.fill_buf()?.is_empty() {
        field.clear();
        let key = copy_varint(&mut source, &mut field)?;
        has_foreign_fields |= key >> 3 > LAST_KNOWN_FIELD;
        let payload = match key & 7 {
            0 => copy_varint(&mut source, &mut field).map(|_| 0)?,
            1 => 8,
            2 => copy_varint(&mut source, &mut field)?,
            5 => 4,
            _ if offset == 0 => {
                return Err(malformed("nor is it text, since it has control characters".into()));
            }
            _ => return Err(malformed(format!("byte {offset} starts no field"))),
        };
        if (&mut source).take(payload).read_to_end(&mut field)? as u64 != payload {
            return Err(cut_short());
        }
        offset += field.len() as u64;
        if offset > MAX_NET_BYTES {
            return Err(too_large());
        }
        net.merge(&*field).map_err(|error| malformed(error.to_string()))?;
    }
    if has_foreign_fields && net.op.is_empty() {
        return Err(malformed("it holds another kind of message, perhaps a Caffe 1 model".into()));
    }
    Ok(net)
}

fn copy_varint(source: &mut impl Read, copy: &mut Vec<u8>) -> Result<u64, Problem> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        if source.take(1).read_to_end(copy)? == 0 {
            return Err(cut_short());
        }
        let byte = copy[copy.len() - 1];
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed("a number in it has no end".into()))
}

fn cut_short() -> Problem {
    malformed("it ends in the middle of a field; if it was cut short, copy it again".into())
}

fn malformed(reason: String) -> Problem {
    Problem::Malformed(format!("not a valid binary Caffe2 net: {reason}"))
}
