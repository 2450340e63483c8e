//! Protobuf's text format.

use std::fmt::{self, Display, Formatter};
use std::sync::LazyLock;

use miette::Diagnostic;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, Value};

use crate::files::Problem;
use crate::net::proto::{DeviceOption, NetDef};

/// The parser recurses and has no limit of its own. The binary decoder stops at 100 levels.
const MAX_NESTING: usize = 99;

static NET: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let encoded: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/caffe2.descriptor"));
    let pool = DescriptorPool::decode(encoded).expect("the build script wrote a descriptor");
    pool.get_message_by_name("caffe2.NetDef").expect("the schema has a NetDef")
});

pub(super) fn read(bytes: &[u8]) -> Result<NetDef, Problem> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // The parser ends a comment only at a line feed.
    let text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    };
    screen(&text)?;
    let message = DynamicMessage::parse_text_format(NET.clone(), &text).map_err(|error| {
        let label = error.labels().and_then(|mut labels| labels.next());
        let offset = label.map_or(text.trim_end().len(), |label| label.offset());
        let mut message = error.to_string();
        if message.starts_with("field 'layer") || message.starts_with("field 'input' not found") {
            message += "; a Caffe 1 model must first be converted with Caffe2's caffe_translator";
        }
        syntax_error(&text, offset, message)
    })?;
    let mut net = message.transcode_to().map_err(Problem::malformed)?;
    rename_gpu_ids(&mut net);
    Ok(net)
}

/// Refuses nesting that would overflow the parser's stack, and strings that lost bytes in decoding.
fn screen(text: &str) -> Result<(), Problem> {
    let mut depth = 0_usize;
    let mut quote = None;
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        let refuse = |message| Err(syntax_error(text, offset, message));
        match (quote, character) {
            (None, '#') => _ = characters.find(|&(_, character)| character == '\n'),
            (None, '"' | '\'') => quote = Some(character),
            (None, '{' | '<') if depth == MAX_NESTING => {
                return refuse(format!("messages are nested more than {MAX_NESTING} deep"));
            }
            (None, '{' | '<') => depth += 1,
            (None, '}' | '>') => depth = depth.saturating_sub(1),
            (Some(_), '\\') => _ = characters.next(),
            (Some(_), char::REPLACEMENT_CHARACTER) => {
                return refuse("this string is not UTF-8; save the file as UTF-8".into());
            }
            (Some(open), _) if character == open || character == '\n' => quote = None,
            _ => {}
        }
    }
    Ok(())
}

fn syntax_error(text: &str, offset: usize, message: String) -> Problem {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    Problem::Syntax { line, column, message }
}

fn rename_gpu_ids(net: &mut NetDef) {
    fn rename(option: &mut Option<DeviceOption>) {
        if let Some(option) = option {
            option.device_id = option.device_id.or(option.cuda_gpu_id.take());
        }
    }
    rename(&mut net.device_option);
    for op in &mut net.op {
        rename(&mut op.device_option);
        for argument in &mut op.arg {
            argument
                .n
                .as_deref_mut()
                .into_iter()
                .chain(&mut argument.nets)
                .for_each(rename_gpu_ids);
        }
    }
}

pub(super) fn print(net: &NetDef) -> String {
    let mut message = DynamicMessage::new(NET.clone());
    message.transcode_from(net).expect("a net within the nesting limit matches its own schema");
    Fields { message: &message, indent: 0 }.to_string()
}

/// Prints one value a line, as Caffe2 does. The library's printer uses the list syntax, which
/// the protobuf versions that came with early Caffe2 cannot read.
struct Fields<'a> {
    message: &'a DynamicMessage,
    indent: usize,
}

impl Fields<'_> {
    fn value(&self, f: &mut Formatter, field: &FieldDescriptor, value: &Value) -> fmt::Result {
        let (name, indent) = (field.name(), self.indent);
        let mut line = |text: fmt::Arguments| writeln!(f, "{:indent$}{name}{text}", "");
        match value {
            Value::List(values) => values.iter().try_for_each(|value| self.value(f, field, value)),
            Value::Message(message) => line(format_args!(
                " {{\n{}{:indent$}}}",
                Fields { message, indent: indent + 2 },
                ""
            )),
            Value::F32(number) => line(format_args!(": {number:?}")),
            Value::F64(number) => line(format_args!(": {number:?}")),
            scalar => line(format_args!(": {scalar}")),
        }
    }
}

impl Display for Fields<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.message.fields().try_for_each(|(field, value)| self.value(f, &field, value))
    }
}
