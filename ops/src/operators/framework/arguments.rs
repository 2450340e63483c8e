//! Operators' arguments: as the caller gives them, and as an operator reads them.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{Declaration, OpError, Result};

/// An argument's value. The variants are the fields of Caffe2's `Argument`.
#[derive(Clone, Debug)]
pub enum Value {
    /// No field is set, which is also how an empty list is stored.
    Empty,
    /// `i`: an integer or a boolean.
    Int(i64),
    /// `f`
    Float(f32),
    /// `s`
    Text(Vec<u8>),
    /// `ints`
    Ints(Vec<i64>),
    /// `floats`
    Floats(Vec<f32>),
    /// `strings`
    Texts(Vec<Vec<u8>>),
    /// Anything that only its operator understands, such as a subnet.
    Opaque(Arc<dyn Any + Send + Sync>),
}

impl Value {
    fn kind(&self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Int(_) => "an integer (`i`)",
            Self::Float(_) => "a float (`f`)",
            Self::Text(_) => "a string (`s`)",
            Self::Ints(_) => "a list of integers (`ints`)",
            Self::Floats(_) => "a list of floats (`floats`)",
            Self::Texts(_) => "a list of strings (`strings`)",
            Self::Opaque(_) => "a net or a tensor",
        }
    }

    fn mismatch<T>(&self, expected: &Value) -> Result<T, String> {
        Err(format!("must be {}, but is {}", expected.kind(), self.kind()))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("[]"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "{:?}", String::from_utf8_lossy(text)),
            Self::Ints(values) => write!(f, "{values:?}"),
            Self::Floats(values) => write!(f, "{values:?}"),
            Self::Texts(_) | Self::Opaque(_) => f.write_str(self.kind()),
        }
    }
}

macro_rules! values_from {
    ($($type:ty: $from:ident => $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($from: $type) -> Self {
                $value
            }
        }
    )*};
}

values_from! {
    bool: value => Self::Int(value.into());
    i32: value => Self::Int(value.into());
    i64: value => Self::Int(value);
    f32: value => Self::Float(value);
    f64: value => Self::Float(value as f32);
    &str: text => Self::Text(text.into());
    String: text => Self::Text(text.into());
    Vec<i64>: values => Self::Ints(values);
    &[usize]: sizes => Self::Ints(sizes.iter().map(|&n| n.try_into().unwrap_or(i64::MAX)).collect());
    Vec<f32>: values => Self::Floats(values);
}

impl<const N: usize> From<[i64; N]> for Value {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.into())
    }
}

/// A type that an argument can be read as.
pub trait FromValue: Sized {
    /// Converts `value`, or finishes the sentence "argument `x` …" with why it cannot.
    fn from_value(value: Value) -> Result<Self, String>;
}

macro_rules! from_values {
    ($($type:ty: $value:ident => $result:expr;)*) => {$(
        impl FromValue for $type {
            fn from_value($value: Value) -> Result<Self, String> {
                $result
            }
        }
    )*};
}

from_values! {
    Value: value => Ok(value);
    i64: value => match value {
        Value::Int(value) => Ok(value),
        other => other.mismatch(&Value::Int(0)),
    };
    usize: value => size(i64::from_value(value)?);
    bool: value => Ok(i64::from_value(value)? != 0);
    f32: value => match value {
        Value::Float(value) => Ok(value),
        other => other.mismatch(&Value::Float(0.0)),
    };
    String: value => match value {
        Value::Text(text) => Ok(String::from_utf8_lossy(&text).into_owned()),
        other => other.mismatch(&Value::Text(vec![])),
    };
    Vec<i64>: value => match value {
        Value::Ints(values) => Ok(values),
        Value::Empty => Ok(vec![]),
        other => other.mismatch(&Value::Ints(vec![])),
    };
    Vec<usize>: value => Vec::from_value(value)?.into_iter().map(size).collect();
    Vec<f32>: value => match value {
        Value::Floats(values) => Ok(values),
        Value::Empty => Ok(vec![]),
        other => other.mismatch(&Value::Floats(vec![])),
    };
    Vec<String>: value => match value {
        Value::Texts(texts) => texts.into_iter().map(Value::Text).map(String::from_value).collect(),
        Value::Empty => Ok(vec![]),
        other => other.mismatch(&Value::Texts(vec![])),
    };
}

fn size(value: i64) -> Result<usize, String> {
    value.try_into().map_err(|_| format!("must not be negative, but has {value}"))
}

/// Named values to build an operator from. Names that it does not declare are ignored.
#[derive(Clone, Debug, Default)]
pub struct Arguments(Vec<(String, Value)>);

impl Arguments {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an argument.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        let name = name.into();
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.into()));
        self
    }

    /// The value last given for `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().rev().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    /// The names and values, in the order given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl FromIterator<(String, Value)> for Arguments {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

/// What an operator is built from: the given arguments over the declared defaults, and the numbers
/// of inputs and outputs.
pub struct Args<'a> {
    pub(super) declaration: &'a Declaration,
    pub(super) given: Arguments,
    pub(super) counts: (usize, usize),
}

impl Args<'_> {
    /// The number of inputs.
    pub fn inputs(&self) -> usize {
        self.counts.0
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.counts.1
    }

    /// Whether the caller gave the argument.
    pub fn has(&self, name: &str) -> bool {
        self.given.get(name).is_some()
    }

    /// The given value or the declared default; an error if there is neither.
    pub fn get<T: FromValue>(&self, name: &'static str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| OpError::argument(name, "is required"))
    }

    /// The given value or the declared default, if there is either.
    pub fn optional<T: FromValue>(&self, name: &'static str) -> Result<Option<T>> {
        let declared = self.declaration.arguments().iter().find(|argument| argument.name == name);
        debug_assert!(declared.is_some(), "{} does not declare `{name}`", self.declaration.name());
        let value = self.given.get(name).or_else(|| declared?.default.as_ref());
        value.map(|value| convert(name, value.clone())).transpose()
    }

    /// A given value whose name is made up at run time, and so cannot be declared.
    pub fn undeclared(&self, name: &str) -> Option<&Value> {
        self.given.get(name)
    }

    /// Like [`get`](Self::get), but moves a given value out, for large lists.
    pub fn take<T: FromValue>(&mut self, name: &'static str) -> Result<T> {
        match self.given.0.iter().rposition(|(other, _)| other == name) {
            Some(position) => convert(name, self.given.0.remove(position).1),
            None => self.get(name),
        }
    }

    /// Refuses arguments that are declared as not implemented, unless they have the default value.
    pub(super) fn check_implemented(&self) -> Result<()> {
        for argument in self.declaration.arguments().iter().filter(|a| !a.implemented) {
            if let Some(given) = self.given.get(argument.name).map(Value::to_string)
                && argument.default.as_ref().is_none_or(|default| default.to_string() != given)
            {
                return Err(OpError::argument(
                    argument.name,
                    format!("= {given} is not supported"),
                ));
            }
        }
        Ok(())
    }
}

fn convert<T: FromValue>(name: &'static str, value: Value) -> Result<T> {
    T::from_value(value).map_err(|problem| OpError::argument(name, problem))
}
