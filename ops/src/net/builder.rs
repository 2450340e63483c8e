//! Writing nets in Rust.

use super::proto::{Argument, DeviceOption, NetDef, OperatorDef};

fn strings(names: impl IntoIterator<Item: Into<String>>) -> impl Iterator<Item = String> {
    names.into_iter().map(Into::into)
}

impl NetDef {
    /// An empty net.
    ///
    /// ```
    /// use varflow_ops::net::NetDef;
    ///
    /// let mut net = NetDef::new("classifier").with_inputs(["x", "w", "b"]).with_outputs(["p"]);
    /// net.add("FC", &["x", "w", "b"], &["scores"]);
    /// net.add("Softmax", &["scores"], &["p"]).set("axis", 1);
    /// assert_eq!(NetDef::from_text(&net.to_text())?, net);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Declares external inputs. Once any is declared, all must be, weights included.
    #[must_use]
    pub fn with_inputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.external_input.extend(strings(names));
        self
    }

    /// Declares external outputs.
    #[must_use]
    pub fn with_outputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.external_output.extend(strings(names));
        self
    }

    /// Sets the net's type, such as `simple`.
    #[must_use]
    pub fn with_type(mut self, net_type: impl Into<String>) -> Self {
        self.r#type = Some(net_type.into());
        self
    }

    /// Appends an operator, and lends it so that arguments can be [set](OperatorDef::set).
    pub fn add(&mut self, op_type: &str, inputs: &[&str], outputs: &[&str]) -> &mut OperatorDef {
        self.op.push_mut(OperatorDef::new(op_type, inputs, outputs))
    }

    /// The blobs that hold the results: the external outputs, or else the last operator's.
    pub fn results(&self) -> &[String] {
        match self.op.last() {
            Some(last) if self.external_output.is_empty() => &last.output,
            _ => &self.external_output,
        }
    }
}

impl OperatorDef {
    /// An operator without arguments.
    pub fn new(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        Self {
            r#type: Some(op_type.to_owned()),
            input: strings(inputs.iter().copied()).collect(),
            output: strings(outputs.iter().copied()).collect(),
            ..Self::default()
        }
    }

    /// Sets an argument to a number, boolean, string, net or list, replacing any of that name.
    pub fn set(&mut self, name: &str, value: impl Into<Argument>) -> &mut Self {
        self.arg.retain(|argument| argument.name() != name);
        self.arg.push(Argument { name: Some(name.to_owned()), ..value.into() });
        self
    }

    /// Orders the operator as if it read `blob`.
    pub fn after(&mut self, blob: impl Into<String>) -> &mut Self {
        self.control_input.push(blob.into());
        self
    }

    /// Fixes the values that a random operator draws.
    pub fn seed(&mut self, seed: u32) -> &mut Self {
        self.device_option.get_or_insert_with(DeviceOption::default).random_seed = Some(seed);
        self
    }

    /// The argument called `name`.
    pub fn argument(&self, name: &str) -> Option<&Argument> {
        self.arg.iter().find(|argument| argument.name() == name)
    }
}

macro_rules! arguments_from {
    ($($value:ident: $type:ty => $field:ident: $stored:expr;)*) => {$(
        impl From<$type> for Argument {
            fn from($value: $type) -> Self {
                Self { $field: $stored, ..Self::default() }
            }
        }
    )*};
}

arguments_from! {
    value: f32 => f: Some(value);
    value: i64 => i: Some(value);
    value: bool => i: Some(value.into());
    value: &str => s: Some(value.into());
    value: NetDef => n: Some(Box::new(value));
    values: Vec<f32> => floats: values;
    values: Vec<i64> => ints: values;
    values: Vec<&str> => strings: values.into_iter().map(Vec::from).collect();
}

impl<T, const N: usize> From<[T; N]> for Argument
where
    Self: From<Vec<T>>,
{
    fn from(values: [T; N]) -> Self {
        Vec::from(values).into()
    }
}
