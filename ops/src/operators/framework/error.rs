//! Why an operator could not be built or run.

use crate::array::{ArrayError, DType};

/// The result of building, checking or running an operator.
pub type Result<T, E = OpError> = std::result::Result<T, E>;

/// Why an operator could not be built or run. The caller knows the operator's and the blobs' names,
/// and adds them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum OpError {
    /// The registry has no such operator.
    #[error("unknown operator type `{0}`")]
    UnknownOperator(String),
    /// The number of inputs or outputs is not allowed.
    #[error("{0}")]
    Arity(String),
    /// An output may not be the same blob as an input.
    #[error("input {input} and output {output} may not be the same blob (in-place use)")]
    InPlaceForbidden {
        /// The input's position.
        input: usize,
        /// The output's position.
        output: usize,
    },
    /// An output has to be the same blob as an input.
    #[error("input {input} and output {output} must be the same blob (in-place use)")]
    InPlaceRequired {
        /// The input's position.
        input: usize,
        /// The output's position.
        output: usize,
    },
    /// An argument is missing, of the wrong kind, out of range or not implemented.
    #[error("argument `{name}` {problem}")]
    Argument {
        /// The argument's name.
        name: &'static str,
        /// The rest of the sentence.
        problem: String,
    },
    /// An input is unset, or holds something else than an array.
    #[error("input {input} holds no array")]
    NotAnArray {
        /// The input's position.
        input: usize,
    },
    /// An input's element type is not one that the operator takes there.
    #[error("input {input} is {found}, but must be {}", names(expected))]
    InputType {
        /// The input's position.
        input: usize,
        /// Its element type.
        found: DType,
        /// The types that would do.
        expected: Vec<DType>,
    },
    /// An input holds an index or a label that is out of range.
    #[error("input {input} holds the index {index}, which is out of range for size {size}")]
    Index {
        /// The input's position.
        input: usize,
        /// The first bad index.
        index: i64,
        /// The number of things indexed.
        size: usize,
    },
    /// Shapes or values do not fit each other or the arguments.
    #[error("{0}")]
    Invalid(String),
    /// An output could not be allocated.
    #[error(transparent)]
    Array(#[from] ArrayError),
}

impl OpError {
    /// An error about the argument `name`; `problem` continues the sentence, as in "must be odd".
    pub fn argument(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Argument { name, problem: problem.into() }
    }

    /// The position of the input at fault, where there is one.
    pub fn input(&self) -> Option<usize> {
        match *self {
            Self::InPlaceForbidden { input, .. }
            | Self::InPlaceRequired { input, .. }
            | Self::NotAnArray { input }
            | Self::Index { input, .. }
            | Self::InputType { input, .. } => Some(input),
            _ => None,
        }
    }
}

fn names(dtypes: &[DType]) -> String {
    dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(" or ")
}

/// Returns [`OpError::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::operators::OpError::Invalid(format!($($message)+)));
        }
    }};
}
pub(crate) use ensure;

/// The position of `axis`, which counts from the end if negative, among `rank` dimensions.
#[inline]
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&position), "axis {axis} is out of range for rank {rank}");
    Ok(position as usize)
}
