//! Operator types by name.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::{Arguments, Declaration, Op, OpError, Result};
use crate::operators::FAMILIES;
use crate::operators::cuda::Kernel;

/// Operator types by name. The default is empty.
#[derive(Clone, Default)]
pub struct Registry(HashMap<&'static str, Arc<Declaration>>);

impl Registry {
    /// The shared registry of built-in operators.
    pub fn builtin() -> &'static Self {
        static BUILTIN: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry::default();
            FAMILIES.iter().for_each(|(_, declare)| declare(&mut registry));
            registry
        });
        &BUILTIN
    }

    /// A registry of the built-in operators, to add more to.
    pub fn with_builtins() -> Self {
        Self::builtin().clone()
    }

    /// Adds an operator type, replacing any of the same name.
    pub fn add(&mut self, declaration: Declaration) {
        self.0.insert(declaration.name(), Arc::new(declaration));
    }

    /// Says how the operator types `names`, which have just been added, run on a GPU.
    pub(in crate::operators) fn add_kernel(&mut self, names: &[&str], kernel: Kernel) {
        let kernel = Arc::new(kernel);
        for &name in names {
            let declaration = self.0.get_mut(name).and_then(Arc::get_mut);
            declaration.expect("it has just been added").kernel = Some(Arc::clone(&kernel));
        }
    }

    /// The declaration of the operator type `name`.
    pub fn get(&self, name: &str) -> Option<&Arc<Declaration>> {
        self.0.get(name)
    }

    /// All declarations, by name.
    pub fn declarations(&self) -> Vec<&Declaration> {
        let mut declarations: Vec<_> = self.0.values().map(|declaration| &**declaration).collect();
        declarations.sort_by_key(|declaration| declaration.name());
        declarations
    }

    /// Builds an operator of the type `name`, for the given numbers of inputs and outputs.
    pub fn build(
        &self,
        name: &str,
        arguments: Arguments,
        inputs: usize,
        outputs: usize,
    ) -> Result<Op> {
        let declaration = self.get(name).ok_or_else(|| OpError::UnknownOperator(name.into()))?;
        Op::new(Arc::clone(declaration), arguments, inputs, outputs)
    }
}
