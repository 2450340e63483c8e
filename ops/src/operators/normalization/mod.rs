//! Batch, instance, layer and local response normalisation.

mod batch;
mod instance;
mod layer;
mod response;

use super::{Args, OpError, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    batch::declare(registry);
    instance::declare(registry);
    layer::declare(registry);
    response::declare(registry);
}

const EPSILON_DOC: &str = "What is added to the variance before taking its root.";

fn read_epsilon(args: &Args) -> Result<f32> {
    let epsilon = args.get("epsilon")?;
    if epsilon >= 0.0 {
        Ok(epsilon)
    } else {
        Err(OpError::argument("epsilon", "must not be negative"))
    }
}

/// Replaces variances by 1/σ.
fn invert_deviations(variances: &mut [f32], epsilon: f32) {
    variances.iter_mut().for_each(|variance| *variance = (*variance + epsilon).sqrt().recip());
}
