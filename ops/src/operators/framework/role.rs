//! What an operator can declare so that an optimising compiler may rewrite it.

use super::Operator;

/// What an operator computes from `float32` inputs, where a compiler can make use of that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Role {
    /// Nothing is promised.
    #[default]
    Opaque,
    /// Each element of the one `float32` output depends only on the same element of the inputs,
    /// which may broadcast as in NumPy. So they may all be in any one layout.
    Elementwise,
    /// Elementwise: limits its input to a range, and keeps NaN.
    Clamp {
        /// The least value.
        least: f32,
        /// The greatest value.
        greatest: f32,
    },
    /// Elementwise: adds its inputs.
    Sum,
    /// Gives an output of the first input's shape. If the second input is a vector, adds it along
    /// an axis, which counts from the end if negative.
    AddAlong(i64),
    /// As [`AddAlong`](Self::AddAlong), but multiplies.
    MultiplyAlong(i64),
    /// Computes (X − mean) / √(variance + epsilon) · scale + bias from X and the vectors scale,
    /// bias, mean and variance.
    Normalize {
        /// The axis that the vectors lie along.
        axis: i64,
        /// What is added to the variance.
        epsilon: f32,
    },
    /// Joins its inputs along an axis that they have. A second output gets their sizes along it, as
    /// `int32`.
    Concat(i64),
    /// Cuts its first input along an axis, which the parts keep.
    Split(i64),
    /// Cuts the last dimension into this many groups, and takes an element from each in turn.
    Shuffle(usize),
}

impl Role {
    /// Whether this is [`Elementwise`](Self::Elementwise), or a special case of it.
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Elementwise | Self::Clamp { .. } | Self::Sum)
    }
}

/// Some of an operator's inputs, or of its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positions {
    /// All that it has.
    All,
    /// Those of these that it has.
    Only(&'static [usize]),
}

impl Positions {
    /// Just the first.
    pub const FIRST: Self = Self::Only(&[0]);

    /// Whether `position` is one of them.
    pub fn contains(self, position: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(positions) => positions.contains(&position),
        }
    }
}

/// A stand-in for an operator that has the second dimension of some inputs and outputs moved to the
/// end. It may round differently. The original must refuse those inputs unless they are all
/// `float32` of one rank, and give those outputs that type and rank too.
pub struct ChannelsLast {
    pub(crate) operator: Box<dyn Operator>,
    pub(crate) rank: usize,
    pub(crate) inputs: Positions,
    pub(crate) outputs: Positions,
}

impl ChannelsLast {
    /// A stand-in whose first input and first output are images of this rank.
    pub fn new(operator: impl Operator, rank: usize) -> Self {
        let operator = Box::new(operator);
        Self { operator, rank, inputs: Positions::FIRST, outputs: Positions::FIRST }
    }

    /// Says which inputs and outputs are images.
    #[must_use]
    pub fn with_images(self, inputs: Positions, outputs: Positions) -> Self {
        Self { inputs, outputs, ..self }
    }
}
