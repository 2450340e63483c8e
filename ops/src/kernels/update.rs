//! One step of each optimiser, on slices of one length.

use super::simd::vectorized;

/// Gradient descent with momentum.
#[derive(Clone, Copy)]
pub struct Momentum {
    pub momentum: f32,
    pub nesterov: bool,
}

impl Momentum {
    /// Replaces the gradients with the steps, and takes those from `weights`, which may be empty.
    pub fn step(self, rate: f32, [gradients, moments, weights]: [&mut [f32]; 3]) {
        let Self { momentum, nesterov } = self;
        let step = move |gradient: &mut f32, moment: &mut f32| {
            let old = *moment;
            *moment = rate * *gradient + momentum * old;
            *gradient =
                if nesterov { (1.0 + momentum) * *moment - momentum * old } else { *moment };
            *gradient
        };
        vectorized(
            #[inline(always)]
            move || {
                let pairs = gradients.iter_mut().zip(moments);
                if weights.is_empty() {
                    pairs.for_each(|(gradient, moment)| _ = step(gradient, moment));
                } else {
                    pairs
                        .zip(weights)
                        .for_each(|((gradient, moment), w)| *w -= step(gradient, moment));
                }
            },
        );
    }
}

/// Steps scaled by the root of the summed squares of past gradients.
#[derive(Clone, Copy)]
pub struct Adagrad {
    pub epsilon: f32,
    pub decay: f32,
    pub weight_decay: f32,
}

impl Adagrad {
    /// Updates `weights` and `moments`. `rates` and `steps` get what was used, unless they are empty.
    pub fn step(
        self,
        rate: f32,
        gradients: &[f32],
        [weights, moments, rates, steps]: [&mut [f32]; 4],
    ) {
        let Self { epsilon, decay, weight_decay } = self;
        vectorized(
            #[inline(always)]
            move || {
                for ((step, weight), gradient) in steps.iter_mut().zip(&*weights).zip(gradients) {
                    *step = gradient + weight_decay * weight;
                }
                for ((weight, moment), gradient) in
                    weights.iter_mut().zip(&mut *moments).zip(gradients)
                {
                    let gradient = gradient + weight_decay * *weight;
                    *moment = decay * *moment + gradient * gradient;
                    *weight += rate * gradient / (moment.sqrt() + epsilon);
                }
                for (used, moment) in rates.iter_mut().zip(&*moments) {
                    *used = rate / (moment.sqrt() + epsilon);
                }
                steps.iter_mut().zip(&*rates).for_each(|(step, rate)| *step *= rate);
            },
        );
    }
}

/// Steps along the running mean of the gradients, over the root of that of their squares.
#[derive(Clone, Copy)]
pub struct Adam {
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
}

impl Adam {
    /// The factor that makes up for the means starting at zero.
    pub fn correction(self, iteration: i64) -> f32 {
        let remaining = |beta: f32| 1.0 - f64::from(beta).powf(iteration as f64 + 1.0);
        (remaining(self.beta2).sqrt() / remaining(self.beta1)) as f32
    }

    /// Updates `weights` and both means. `directions` gets each step over the rate, unless empty.
    pub fn step(
        self,
        (rate, correction): (f32, f32),
        gradients: &[f32],
        [weights, means, squares, directions]: [&mut [f32]; 4],
    ) {
        let Self { beta1, beta2, epsilon } = self;
        let direction = move |mean: f32, square: f32| correction * mean / (square.sqrt() + epsilon);
        vectorized(
            #[inline(always)]
            move || {
                let moments = means.iter_mut().zip(&mut *squares);
                for ((weight, (mean, square)), gradient) in
                    weights.iter_mut().zip(moments).zip(gradients)
                {
                    *mean = *mean * beta1 + gradient * (1.0 - beta1);
                    *square = *square * beta2 + gradient * gradient * (1.0 - beta2);
                    *weight += rate * direction(*mean, *square);
                }
                for ((used, &mean), &square) in directions.iter_mut().zip(&*means).zip(&*squares) {
                    *used = direction(mean, square);
                }
            },
        );
    }
}
