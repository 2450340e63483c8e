//! Which of a GPU's streams a part's work goes on, so that copies overlap with kernels.

use varflow::cuda::Stream;

use super::{Block, Part, Task};
use crate::net::Device;

fn is_named(task: &Task, names: &[&str]) -> bool {
    task.instruction.op().is_some_and(|op| names.contains(&op.name()))
}

fn is_upload(task: &Task) -> bool {
    task.instruction.device != Device::Cpu && is_named(task, &["CopyCPUToGPU", "CopyFromCPUInput"])
}

/// Cuts a part where uploads and other work meet.
pub(super) fn separate_uploads(tasks: Vec<Task>) -> Vec<Vec<Task>> {
    let mut parts = Vec::<Vec<Task>>::new();
    for task in tasks {
        match parts.last_mut() {
            Some(part) if is_upload(&part[0]) == is_upload(&task) => part.push(task),
            _ => parts.push(vec![task]),
        }
    }
    parts
}

impl Block {
    /// The kind of stream for one of its parts that is on a GPU.
    pub fn stream_of(&self, part: &Part) -> Stream {
        let mut sources =
            self.graph.parents(part.index).iter().map(|&parent| self.parts[parent].device());
        if part.tasks.iter().all(is_upload) {
            Stream::Upload
        } else if part.tasks.iter().all(|task| is_named(task, &["Copy"]))
            && sources.any(|source| source != Device::Cpu && source != part.device())
        {
            Stream::Peer
        } else {
            Stream::Compute
        }
    }
}
