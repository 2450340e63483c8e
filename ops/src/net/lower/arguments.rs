//! From the schema's arguments to those of the operator framework.

use std::sync::Arc;

use super::Site;
use crate::net::proto::Argument;
use crate::net::{NetDef, NetError};
use crate::operators::{Arguments, FromValue, OpError, Value};

pub(super) fn convert(arguments: Vec<Argument>) -> Arguments {
    let named =
        |mut argument: Argument| (argument.name.take().unwrap_or_default(), value(argument));
    arguments.into_iter().map(named).collect()
}

fn value(argument: Argument) -> Value {
    match argument {
        Argument { f: Some(value), .. } => Value::Float(value),
        Argument { i: Some(value), .. } => Value::Int(value),
        Argument { s: Some(text), .. } => Value::Text(text),
        Argument { floats, .. } if !floats.is_empty() => Value::Floats(floats),
        Argument { ints, .. } if !ints.is_empty() => Value::Ints(ints),
        Argument { strings, .. } if !strings.is_empty() => Value::Texts(strings),
        empty if empty == Argument { name: empty.name.clone(), ..Argument::default() } => {
            Value::Empty
        }
        other => Value::Opaque(Arc::new(other)),
    }
}

/// The arguments of the operators that the compiler implements.
impl Site<'_> {
    pub fn optional<T: FromValue>(&self, name: &'static str) -> Result<Option<T>, NetError> {
        let given = self.def.argument(name).map(|argument| T::from_value(value(argument.clone())));
        given.transpose().map_err(|problem| self.refuse_argument(name, problem))
    }

    pub fn or_default<T: FromValue + Default>(&self, name: &'static str) -> Result<T, NetError> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    /// A list that must have one entry for each of the `len` in the argument `like`.
    pub fn parallel<T>(
        &self,
        name: &'static str,
        like: &str,
        len: usize,
    ) -> Result<Vec<T>, NetError>
    where
        Vec<T>: FromValue,
    {
        let values: Vec<T> = self.or_default(name)?;
        if values.len() != len {
            let problem = format!("has {} entries, but `{like}` has {len}", values.len());
            return Err(self.refuse_argument(name, problem));
        }
        Ok(values)
    }

    /// Moves a subnet out.
    pub fn take_net(&mut self, name: &'static str) -> Result<Option<NetDef>, NetError> {
        let Some(argument) = self.def.arg.iter_mut().find(|argument| argument.name() == name)
        else {
            return Ok(None);
        };
        match (argument.n.take(), value(argument.clone())) {
            (Some(net), _) => Ok(Some(*net)),
            (None, Value::Empty) => Ok(None),
            (None, _) => Err(self.refuse_argument(name, "must be a net (`n`)")),
        }
    }

    pub fn take_required_net(&mut self, name: &'static str) -> Result<NetDef, NetError> {
        self.take_net(name)?.ok_or_else(|| self.refuse_argument(name, "is required"))
    }

    /// Further blobs that the operator is to be ordered as a writer of.
    pub fn rnn_dependencies(&self) -> Vec<String> {
        let named =
            self.def.arg.iter().filter(|argument| argument.name().starts_with("rnn_dependency"));
        named.map(|argument| String::from_utf8_lossy(argument.s()).into_owned()).collect()
    }

    pub fn refuse_argument(&self, name: &'static str, problem: impl Into<String>) -> NetError {
        self.info.refuse(OpError::argument(name, problem))
    }
}
