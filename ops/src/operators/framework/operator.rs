//! The trait that operators implement.

use std::any::Any;

use super::{ChannelsLast, Declaration, Inputs, OutputTypes, Outputs, Result, Role};

/// An operator with its arguments parsed. One instance may run for several workspaces at once, so
/// it keeps no state between runs.
pub trait Operator: Any + Send + Sync {
    /// The shape rule: checks the inputs, and sets the type of each output.
    ///
    /// It is called before every run, when [`Inputs::known`] gives the values, and also ahead of
    /// time, when it may not. A type that depends on unknown values is left unset. Every check that
    /// can fail belongs here, since a failure here leaves the outputs untouched.
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()>;

    /// Computes the outputs. Those that [`infer`](Self::infer) set already have their types, and
    /// hold arbitrary values. It is not called if they are all empty arrays.
    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()>;

    /// Roughly how many arithmetic operations a run takes, on inputs that passed
    /// [`infer`](Self::infer). By default, one for each element written.
    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        let _ = inputs;
        Ok(outputs
            .iter()
            .flatten()
            .fold(0, |sum, ty| sum.saturating_add(ty.shape.elements() as u64)))
    }

    /// Whether [`run`](Self::run) needs [`Outputs::generator`].
    fn is_random(&self) -> bool {
        false
    }

    /// Whether stacking several first inputs along their first dimension stacks the outputs.
    fn is_rowwise(&self) -> bool {
        false
    }

    /// For a layer's gradient `X, W, dY -> dW, db, dX?`, two operators on the same inputs: one gives
    /// `dW` and `db`, and the other `dX`. Stacking several `X` and `dY` along their first dimension
    /// must add up the first one's outputs.
    fn split_gradient(&self) -> Option<[Declaration; 2]> {
        None
    }

    /// What the operator computes, if that lets a compiler fuse it or change its layout.
    fn role(&self) -> Role {
        Role::Opaque
    }

    /// A stand-in that works on images with their channels last. `rank` is that of the first input
    /// if that is at hand in this layout; the stand-in must take it as it is at hand.
    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let _ = rank;
        None
    }
}
