//! What the benchmarks share.

pub mod workload;

/// The value that `fraction` of the samples lie below, interpolated between neighbours.
pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    let rank = fraction * (samples.len() - 1) as f64;
    let (below, above) = (samples[rank.floor() as usize], samples[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
