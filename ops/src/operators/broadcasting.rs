//! How the shapes of two operands line up.

use super::{Args, Declaration, OpError, Result, ensure};
use crate::array::Shape;
use crate::kernels::walk::Walk;

/// A rule for operands of different shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Broadcasting {
    /// NumPy's.
    Numpy,
    /// Caffe2's older rule: the second operand's dimensions match the first's from an axis on, by
    /// default its last ones.
    Legacy(Option<usize>),
}

/// Shapes with which two operands broadcast by NumPy's rule, and the result. They have the
/// operands' numbers of elements, but not always their dimensions.
pub(super) struct Aligned {
    pub a: Shape,
    pub b: Shape,
    pub output: Shape,
}

impl Aligned {
    pub fn walk(&self) -> Walk<2> {
        Walk::broadcast(&self.output, [&self.a, &self.b])
    }
}

impl Broadcasting {
    pub(super) fn declare(declaration: Declaration) -> Declaration {
        Self::declare_axis(declaration.argument(
            "broadcast",
            false,
            "If set, `B` lines up with `A` at `axis`; otherwise NumPy's rule applies.",
        ))
    }

    pub(super) fn declare_axis(declaration: Declaration) -> Declaration {
        declaration
            .argument("axis", -1, "Where `B` starts in `A`; -1 lines up their last dimensions.")
            .argument("axis_str", "", "`axis` as a letter of `order`.")
            .argument("order", "NCHW", "The letters of the axes.")
    }

    pub(super) fn new(args: &Args) -> Result<Self> {
        if args.get("broadcast")? { Self::legacy(args) } else { Ok(Self::Numpy) }
    }

    pub(super) fn legacy(args: &Args) -> Result<Self> {
        let letter: String = args.get("axis_str")?;
        match (args.get::<i64>("axis")?, letter.len()) {
            (-1, 0) => Ok(Self::Legacy(None)),
            (_, 0) => Ok(Self::Legacy(Some(args.get("axis")?))),
            (-1, 1) if let Some(axis) = args.get::<String>("order")?.find(&letter) => {
                Ok(Self::Legacy(Some(axis)))
            }
            (-1, _) => Err(OpError::argument("axis_str", "must be one letter of `order`")),
            _ => Err(OpError::argument("axis_str", "cannot be given together with `axis`")),
        }
    }

    pub(super) fn align(self, a: &Shape, b: &Shape) -> Result<Aligned> {
        let (output, b) = match self {
            Self::Numpy => (numpy(a, b)?, b.clone()),
            Self::Legacy(_) if b.elements() == 1 => (a.clone(), Shape::scalar()),
            Self::Legacy(axis) => (a.clone(), legacy(a, b, axis)?),
        };
        Ok(Aligned { a: a.clone(), b, output })
    }
}

fn numpy(a: &Shape, b: &Shape) -> Result<Shape> {
    let (mut output, shorter) = if a.len() >= b.len() { (a.clone(), b) } else { (b.clone(), a) };
    for (size, &other) in output.iter_mut().rev().zip(shorter.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "cannot broadcast {a} with {b}");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(output)
}

/// `b` with 1s added, so that it ends where `a` does.
fn legacy(a: &Shape, b: &Shape, axis: Option<usize>) -> Result<Shape> {
    let axis = axis.unwrap_or(a.len().saturating_sub(b.len()));
    // Only leading and trailing 1s stretch.
    let first = b.iter().take_while(|&&size| size == 1).count();
    let end = b.len() - b.iter().rev().take_while(|&&size| size == 1).count();
    ensure!(
        a.get(axis..).is_some_and(|a| a.len() >= b.len() && a[first..end] == b[first..end]),
        "cannot broadcast {b} to {a} at axis {axis}"
    );
    Ok(b.iter().copied().chain(std::iter::repeat_n(1, a.len() - axis - b.len())).collect())
}
