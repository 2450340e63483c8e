//! The workloads that varflow and its peers are compared on; `peers/engine/README.md` has the format.

use std::ops::Range;

/// One step of splitmix64.
#[inline]
pub fn mix(z: u64) -> u64 {
    let z = z.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// The arithmetic of one operation.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The operation's number.
    pub index: u32,
    /// How many rounds of mixing it does between its reads and its writes.
    pub grain: u32,
}

impl Kernel {
    /// Mixes the values that are read into those that are written.
    #[inline]
    pub fn run<'a>(
        self,
        reads: impl IntoIterator<Item = &'a u64>,
        writes: impl IntoIterator<Item = &'a mut u64>,
    ) {
        let hash = reads.into_iter().fold(u64::from(self.index), |hash, value| mix(hash ^ value));
        // An operation without writes still has to compute.
        let hash = std::hint::black_box((0..self.grain).fold(hash, |hash, _| mix(hash)));
        writes.into_iter().for_each(|value| *value = mix(*value ^ hash));
    }
}

/// Operations over numbered variables.
pub struct Workload {
    /// How many variables there are.
    pub variables: usize,
    operations: Vec<(u32, Range<u32>, Range<u32>)>,
    ids: Vec<u32>,
}

impl Workload {
    /// Reads the text form. An error starts with the line number.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.lines();
        let header =
            lines.next().and_then(|line| line.strip_prefix("vars")?.trim().parse::<u32>().ok());
        let variables = header.ok_or("1: expected `vars N`")? as usize;
        let mut workload = Self { variables, operations: Vec::new(), ids: Vec::new() };
        for (line, number) in lines.zip(2..) {
            workload.parse_operation(line).ok_or_else(|| {
                format!("{number}: expected `GRAIN | READS | WRITES`, with distinct ids below {variables}")
            })?;
        }
        if workload.operations.is_empty() {
            Err("2: expected an operation".into())
        } else {
            Ok(workload)
        }
    }

    fn parse_operation(&mut self, line: &str) -> Option<()> {
        let [grain, reads, writes] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
        let (reads, writes) = (self.parse_ids(reads)?, self.parse_ids(writes)?);
        let mut ids = self.ids[reads.start as usize..].to_vec();
        ids.sort_unstable();
        self.operations.push((grain.trim().parse().ok()?, reads, writes));
        ids.is_sorted_by(|a, b| a < b).then_some(())
    }

    fn parse_ids(&mut self, text: &str) -> Option<Range<u32>> {
        let start = self.ids.len().try_into().ok()?;
        for word in text.split_whitespace() {
            self.ids.push(word.parse().ok().filter(|&id| (id as usize) < self.variables)?);
        }
        Some(start..self.ids.len().try_into().ok()?)
    }

    /// Each operation's kernel, and the ids that it reads and writes.
    #[inline]
    pub fn operations(&self) -> impl ExactSizeIterator<Item = (Kernel, &[u32], &[u32])> {
        let ids = |range: &Range<u32>| &self.ids[range.start as usize..range.end as usize];
        self.operations.iter().enumerate().map(move |(index, (grain, reads, writes))| {
            (Kernel { index: index as u32, grain: *grain }, ids(reads), ids(writes))
        })
    }
}
