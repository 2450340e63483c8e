//! Batch normalisation and its gradient.

#[path = "../cuda/batch.rs"]
mod cuda;

use super::{EPSILON_DOC, invert_deviations, read_epsilon};
use crate::array::DType;
use crate::kernels::layout::Order;
use crate::kernels::normalize::{Affine, Channels};
use crate::kernels::scratch::Scratch;
use crate::operators::window::{ImageShape, with_order};
use crate::operators::{
    Args, ChannelsLast, Declaration, InPlace, Inputs, OpError, Operator, OutputTypes, Outputs,
    Positions, Registry, Result, Role, ensure,
};

pub(super) fn declare(registry: &mut Registry) {
    let with_batches = |declaration| {
        let doc = "Above 1, statistics come from the last two inputs: sums over this many batches.";
        with_order(declaration).argument("num_batches", 1, doc).pure()
    };
    registry.add(
        with_batches(Declaration::new("SpatialBN", SpatialBn::read))
            .doc(
                "Normalises each channel, then scales and shifts it. With `is_test` it uses `mean` \
                 and `variance` and has one output. Otherwise it uses the batch's mean and biased \
                 variance, moves `mean` and `variance` towards the mean and the unbiased variance, \
                 and saves the mean and 1/σ.",
            )
            .signature(
                "X, scale, bias, mean, variance, sums?, square_sums? \
                 -> Y, mean?, variance?, saved_mean?, saved_inverse_deviation?",
            )
            .argument("is_test", false, "Whether to use the running statistics.")
            .argument("epsilon", 1e-5, EPSILON_DOC)
            .argument("momentum", 0.9, "The weight of the old running statistics.")
            .in_place(0, 0, InPlace::Allowed)
            .in_place(3, 1, InPlace::Required)
            .in_place(4, 2, InPlace::Required)
            .in_place(5, 3, InPlace::Allowed)
            .in_place(6, 4, InPlace::Allowed),
    );
    registry.add(
        with_batches(Declaration::new("SpatialBNGradient", |args| Batches::read(args).map(SpatialBnGradient)))
            .doc("The gradients of batch normalisation in training.")
            .signature("X, scale, dY, saved_mean, saved_inverse_deviation, dscale_sum?, dbias_sum? -> dX, dscale, dbias")
            .in_place(5, 1, InPlace::Allowed)
            .in_place(6, 2, InPlace::Allowed),
    );
    cuda::declare(registry);
}

/// What the operator and its gradient have in common.
#[derive(Clone, Copy)]
struct Batches {
    order: Order,
    count: usize,
}

impl Batches {
    fn read(args: &Args) -> Result<Self> {
        let count = args.get("num_batches")?;
        if count == 0 {
            return Err(OpError::argument("num_batches", "must be positive"));
        }
        Ok(Self { order: args.get("order")?, count })
    }

    fn channels(&self, inputs: &Inputs) -> Result<Channels> {
        Ok(ImageShape::of(inputs, 0, self.order, 0)?.images().into())
    }

    /// Checks that some inputs, and the sums if they are used, have a value for each channel.
    fn check(&self, inputs: &Inputs, vectors: &[usize], training: bool) -> Result<usize> {
        let count = self.channels(inputs)?.count;
        let sums: &[usize] = if training && self.count > 1 { &[5, 6] } else { &[] };
        ensure!(sums.is_empty() || inputs.len() == 7, "`num_batches` above 1 needs 7 inputs");
        vectors
            .iter()
            .chain(sums)
            .try_for_each(|input| inputs.expect_len(*input, DType::F32, count))?;
        Ok(count)
    }
}

struct SpatialBn {
    batches: Batches,
    epsilon: f32,
    /// Present in training.
    momentum: Option<f32>,
}

impl SpatialBn {
    fn read(args: &mut Args) -> Result<Self> {
        let (is_test, momentum) = (args.get::<bool>("is_test")?, args.get("momentum")?);
        if args.outputs() != if is_test { 1 } else { 5 } {
            return Err(OpError::argument("is_test", "asks for 1 output if set, and else for 5"));
        }
        if !(0.0..=1.0).contains(&momentum) {
            return Err(OpError::argument("momentum", "must lie between 0 and 1"));
        }
        let momentum = (!is_test).then_some(momentum);
        Ok(Self { batches: Batches::read(args)?, epsilon: read_epsilon(args)?, momentum })
    }

    fn train(&self, momentum: f32, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (channels, x) = (self.batches.channels(inputs)?, inputs.slice(0)?);
        let [y, running_mean, running_variance, mean, variance] = outputs.slices::<f32, 5>()?;
        if x.is_empty() {
            mean.fill(0.0);
            variance.fill(0.0);
            return Ok(());
        }
        let terms = self.batches.count as f32 * channels.each() as f32;
        if self.batches.count > 1 {
            let sums = inputs.slice::<f32>(5)?.iter().zip(inputs.slice::<f32>(6)?);
            for ((mean, variance), (sum, squares)) in mean.iter_mut().zip(&mut *variance).zip(sums)
            {
                *mean = sum / terms;
                *variance = squares / terms - *mean * *mean;
            }
        } else {
            channels.moments(x, mean, variance)?;
        }
        let unbiased = terms / (terms - 1.0);
        for (running, batch, factor) in
            [(running_mean, &*mean, 1.0), (running_variance, variance, unbiased)]
        {
            for (running, batch) in running.iter_mut().zip(batch) {
                *running = (1.0 - momentum) * factor * batch + momentum * *running;
            }
        }
        let affine = Affine::normalizing(
            [inputs.slice(1)?, inputs.slice(2)?, mean, variance],
            self.epsilon,
        )?;
        invert_deviations(variance, self.epsilon);
        Ok(channels.affine(x, &affine, y)?)
    }
}

impl Operator for SpatialBn {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let count = self.batches.check(inputs, &[1, 2, 3, 4], self.momentum.is_some())?;
        outputs.set_like(0, inputs.ty(0)?);
        (1..5).for_each(|output| outputs.set(output, DType::F32, [count]));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if let Some(momentum) = self.momentum {
            return self.train(momentum, inputs, outputs);
        }
        let affine = Affine::normalizing(inputs.slices([1, 2, 3, 4])?, self.epsilon)?;
        Ok(self.batches.channels(inputs)?.affine(inputs.slice(0)?, &affine, outputs.slice(0)?)?)
    }

    fn role(&self) -> Role {
        let axis = if self.batches.order == Order::ChannelsFirst { 1 } else { -1 };
        if self.momentum.is_none() {
            Role::Normalize { axis, epsilon: self.epsilon }
        } else {
            Role::Opaque
        }
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.batches
            .order
            .stand_in(rank, |order| Self { batches: Batches { order, ..self.batches }, ..*self })
    }
}

struct SpatialBnGradient(Batches);

impl Operator for SpatialBnGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.0.check(inputs, &[1, 3, 4], true)?;
        inputs.expect(2, DType::F32, inputs.shape(0)?)?;
        let like = if self.0.count > 1 { [0, 5, 6] } else { [0, 1, 1] };
        for (output, input) in like.into_iter().enumerate() {
            outputs.set_like(output, inputs.ty(input)?);
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let channels = self.0.channels(inputs)?;
        let [x, scale, dy, mean, inverse] = inputs.slices::<f32, 5>([0, 1, 2, 3, 4])?;
        let [dx, dscale, dbias] = outputs.slices::<f32, 3>()?;
        if self.0.count > 1 && !x.is_empty() {
            for (gradient, sums) in
                [(&mut *dscale, inputs.slice::<f32>(5)?), (dbias, inputs.slice(6)?)]
            {
                gradient
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(mean, sum)| *mean = sum / self.0.count as f32);
            }
        } else {
            channels.sum(dy, dbias)?;
            channels.sum_products(dy, x, mean, dscale)?;
            dscale.iter_mut().zip(inverse).for_each(|(sum, inverse)| *sum *= inverse);
        }

        // dX is affine in dY and X.
        let mut factors = Scratch::new(3 * channels.count)?;
        let (of_dy, rest) = factors.split_at_mut(channels.count);
        let (of_x, constant) = rest.split_at_mut(channels.count);
        for channel in 0..channels.count {
            of_dy[channel] = scale[channel] * inverse[channel];
            let share = of_dy[channel] / channels.each() as f32;
            of_x[channel] = -share * dscale[channel] * inverse[channel];
            constant[channel] = -of_x[channel] * mean[channel] - share * dbias[channel];
        }
        let function = |[dy, x]: [f32; 2], [a, b, c]: [f32; 3]| a * dy + (b * x + c);
        Ok(channels.map([dy, x], [of_dy, of_x, constant], dx, function)?)
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let stand_in = self.0.order.stand_in(rank, |order| Self(Batches { order, ..self.0 }))?;
        Some(stand_in.with_images(Positions::Only(&[0, 2]), Positions::FIRST))
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    fn pair(a: f64, b: f64) -> crate::array::Array {
        f32s([2], [a, b])
    }

    #[test]
    fn inference() {
        let norm = |x| {
            let vectors = [pair(2.0, 1.0), pair(0.0, 10.0), pair(1.0, 2.0), pair(3.0, 0.0)];
            case("SpatialBN").arg("is_test", true).arg("epsilon", 1.0).input(x).inputs(vectors)
        };
        let x = || f32s([1, 2, 2], [1, 3, 5, 7]);
        norm(x()).gives([f32s([1, 2, 2], [0, 2, 13, 15])]);
        norm(x()).arg("order", "NHWC").gives([f32s([1, 2, 2], [0, 11, 4, 15])]);
        norm(zeros([1, 3, 2])).fails("input 1 must have 3 element");
        norm(zeros([2])).fails("rank 2 or more");
        norm(x()).arg("is_test", false).fails("else for 5");
    }

    #[test]
    fn training() {
        let vectors = [pair(1.0, 3.0), pair(0.0, 1.0), pair(0.0, 0.0), pair(2.0, 2.0)];
        let norm = case("SpatialBN").arg("epsilon", 0.0).arg("momentum", 0.5);
        norm.input(f32s([2, 2], [1, 0, 3, 4])).inputs(vectors).gives([
            f32s([2, 2], [-1, -2, 1, 4]),
            pair(1.0, 1.0),
            pair(2.0, 5.0),
            pair(2.0, 2.0),
            pair(1.0, 0.5),
        ]);
    }

    #[test]
    fn gradient() {
        let (x, dy) = (f32s([2, 1, 2], [1, 1, 5, 5]), f32s([2, 1, 2], [1, 0, 0, 0]));
        let one = |value: f64| f32s([1], [value]);
        case("SpatialBNGradient").inputs([x, one(4.0), dy, one(3.0), one(0.5)]).gives([
            f32s([2, 1, 2], [1, -1, 0, 0]),
            one(-1.0),
            one(1.0),
        ]);
    }
}
