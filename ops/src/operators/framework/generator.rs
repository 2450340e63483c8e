//! Random numbers that do not depend on how a loop is split.

/// The state of a counter-based random generator. Saving both fields and restoring them resumes
/// the sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generator {
    /// Chooses the sequence.
    pub seed: u64,
    /// How many numbers have been drawn.
    pub counter: u64,
}

impl Generator {
    /// The start of the sequence `seed`. Nearby seeds give unrelated sequences.
    pub fn new(seed: u64) -> Self {
        Self { seed, counter: 0 }
    }

    /// Draws `count` numbers, which can then be read in any order and from any thread.
    pub fn draw(&mut self, count: usize) -> Draws {
        let start = mix(self.seed).wrapping_add(self.counter.wrapping_mul(GOLDEN_RATIO));
        self.counter = self.counter.wrapping_add(count as u64);
        Draws { start }
    }
}

/// A stretch of a [`Generator`]'s sequence, which is that of SplitMix64.
#[derive(Clone, Copy, Debug)]
pub struct Draws {
    pub(crate) start: u64,
}

impl Draws {
    /// The 64 random bits at `index`.
    #[inline(always)]
    pub fn bits(self, index: usize) -> u64 {
        mix(self.start.wrapping_add((index as u64 + 1).wrapping_mul(GOLDEN_RATIO)))
    }

    /// The number at `index`, uniform in [0, 1).
    #[inline(always)]
    pub fn uniform(self, index: usize) -> f32 {
        unit(self.bits(index) >> 40)
    }

    /// The number at `index`, from the standard normal distribution (by Box and Muller's method).
    #[inline]
    pub fn normal(self, index: usize) -> f32 {
        let bits = self.bits(index);
        let radius = (-2.0 * (1.0 - unit(bits >> 40)).ln()).sqrt();
        radius * (std::f32::consts::TAU * unit(bits & 0xff_ffff)).cos()
    }
}

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(z: u64) -> u64 {
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Maps 24 bits to [0, 1).
#[inline(always)]
fn unit(bits: u64) -> f32 {
    bits as i32 as f32 / (1 << 24) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_continue_one_sequence() {
        let whole = Generator::new(7).draw(10);
        let mut resumed = Generator::new(7);
        resumed.draw(4);
        assert_eq!(resumed.draw(6).bits(2), whole.bits(6));
        assert_ne!(Generator::new(8).draw(10).bits(6), whole.bits(6));
    }
}
