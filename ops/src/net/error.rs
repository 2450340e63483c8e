//! Why a net could not be compiled or run, or a blob fetched.

use std::fmt;
use std::sync::Arc;

use super::OperatorInfo;
use super::operator_info::Listed;
use crate::array::{ArrayError, ArrayType, DType};
use crate::files::FileError;
use crate::operators::OpError;

/// Why a net could not be compiled or run, or a blob fetched.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NetError {
    /// The net uses operator types that are not registered. All are listed, in alphabetical order.
    #[error("unsupported operator types: {}", .0.join(", "))]
    Unsupported(Vec<String>),
    /// The net as a whole, or the options that it was compiled with, break a rule.
    #[error("{0}")]
    Invalid(String),
    /// An operator was refused when the net was compiled, or failed when it ran.
    #[error(transparent)]
    Operator(Arc<OperatorError>),
    /// The workspace has no value under this name.
    #[error("there is no blob `{0}`: nothing has fed or written it")]
    NoSuchBlob(String),
    /// The net that last wrote the blob was allowed to discard it.
    #[error("blob `{0}` was not kept; to fetch it, name it in `CompileOptions::wanted`")]
    Discarded(String),
    /// The blob holds something else, such as a mutex or a scope.
    #[error("blob `{0}` does not hold an array")]
    NotAnArray(String),
    /// A workspace file could not be read or written.
    #[error(transparent)]
    File(Arc<FileError>),
    /// The engine refused or cancelled the call, or an operation outside any net failed first.
    #[error(transparent)]
    Engine(varflow::Error),
    /// There was no memory for a copy of a blob.
    #[error(transparent)]
    Array(#[from] ArrayError),
}

impl NetError {
    /// The failure of an operator, if that is what this is.
    pub fn operator(&self) -> Option<&OperatorError> {
        if let Self::Operator(error) = self { Some(error) } else { None }
    }
}

/// An operator that was refused or failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorError {
    /// Its index, type and blobs.
    pub operator: Arc<OperatorInfo>,
    /// For an operator in a step net, the timestep.
    pub timestep: Option<usize>,
    /// What went wrong.
    pub problem: OpError,
    /// The types of the inputs of a failed run, where they were arrays. It is empty if the inputs
    /// were not those that `operator` names, as after optimising.
    pub input_types: Vec<Option<ArrayType>>,
    /// For a failed run: the net's serial number, then the operator's rank at each level of nesting.
    pub(crate) place: Vec<usize>,
}

impl OperatorInfo {
    /// The error for an operator that cannot be compiled.
    pub(crate) fn refuse(self: &Arc<Self>, problem: OpError) -> NetError {
        let operator = Arc::clone(self);
        OperatorError { operator, timestep: None, problem, input_types: vec![], place: vec![] }
            .into()
    }
}

impl From<FileError> for NetError {
    fn from(error: FileError) -> Self {
        Self::File(Arc::new(error))
    }
}

/// Of several failures, gives that of the earliest operator.
impl From<varflow::Error> for NetError {
    fn from(error: varflow::Error) -> Self {
        let earliest = error.failures().iter().cloned().reduce(earlier).unwrap_or(error);
        earliest.downcast_ref().cloned().unwrap_or(Self::Engine(earliest))
    }
}

/// The failure that running the operators one at a time would have met first. That is `first`
/// unless both come from one net.
pub(crate) fn earlier(first: varflow::Error, second: varflow::Error) -> varflow::Error {
    fn place(error: &varflow::Error) -> Option<(&usize, &[usize])> {
        error.downcast_ref::<NetError>()?.operator()?.place.split_first()
    }
    match (place(&first), place(&second)) {
        (Some((a, ranks_a)), Some((b, ranks_b))) if a == b && ranks_b < ranks_a => second,
        _ => first,
    }
}

impl From<OperatorError> for NetError {
    fn from(error: OperatorError) -> Self {
        Self::Operator(Arc::new(error))
    }
}

impl fmt::Display for OperatorError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.operator)?;
        if let Some(timestep) = self.timestep {
            write!(f, " at timestep {timestep}")?;
        }
        write!(f, ": {}", self.problem)?;

        let typed = || self.operator.inputs.iter().zip(&self.input_types);
        let inputs: Vec<_> = typed()
            .map(|(name, ty)| match ty {
                Some(ty) => format!("`{name}` is {ty}"),
                None => format!("`{name}` was never fed or written, or is not an array"),
            })
            .collect();
        if !inputs.is_empty() {
            write!(f, "\n  inputs: {}", Listed(&inputs))?;
        }
        if let OpError::InputType { found, expected, .. } = &self.problem
            && (*found == DType::F64 || expected == &[DType::F64])
        {
            f.write_str(
                "\n  NumPy makes float64 by default; save the array as `array.astype(numpy.float32)`",
            )?;
        }
        Ok(())
    }
}

impl std::error::Error for OperatorError {}
