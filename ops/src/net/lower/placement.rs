//! Which device an operator's instructions run on.

use varflow::cuda;

use crate::net::Device;
use crate::net::program::{Action, Instruction};
use crate::net::proto::{DeviceOption, DeviceTypeProto, OperatorDef};

impl OperatorDef {
    /// Places the operator on `device`.
    pub fn on(&mut self, device: Device) -> &mut Self {
        let (kind, number) = match device {
            Device::Cpu => (DeviceTypeProto::ProtoCpu, None),
            Device::Cuda(ordinal) => (DeviceTypeProto::ProtoCuda, Some(ordinal.cast_signed())),
        };
        let option = self.device_option.get_or_insert_default();
        (option.device_type, option.device_id) = (Some(kind.into()), number);
        self
    }
}

/// The device that `option` names, unless the caller has `chosen` one, if it exists.
pub(super) fn device(chosen: Option<Device>, option: &DeviceOption) -> Result<Device, String> {
    use DeviceTypeProto::{ProtoCpu, ProtoCuda, ProtoIdeep, ProtoMkldnn};

    let refuse = |place: &dyn std::fmt::Display, obstacle: &str| {
        Err(format!(
            "it is placed on {place}, but {obstacle}; to run it on the CPU, pass --device cpu or \
             set VARFLOW_DEVICE=cpu"
        ))
    };
    let ordinal = match (chosen, DeviceTypeProto::try_from(option.device_type())) {
        (Some(Device::Cpu), _) | (None, Ok(ProtoCpu | ProtoIdeep | ProtoMkldnn)) => {
            return Ok(Device::Cpu);
        }
        (Some(Device::Cuda(ordinal)), _) => ordinal.into(),
        (None, Ok(ProtoCuda)) => i64::from(option.device_id()),
        (None, other) => {
            let name = other.map_or_else(
                |_| format!("device type {}", option.device_type()),
                |known| known.as_str_name().trim_start_matches("PROTO_").to_owned(),
            );
            return refuse(&name, "only the CPU and CUDA are supported");
        }
    };
    let obstacle = match cuda::device_count() {
        Ok(count) if (0..count.into()).contains(&ordinal) => {
            return Ok(Device::Cuda(ordinal as u32));
        }
        Ok(count) => format!("the number of CUDA devices is {count}"),
        Err(error) => format!("CUDA is not available ({error})"),
    };
    refuse(&format!("cuda:{ordinal}"), &obstacle)
}

/// Puts an instruction on `device` if it can run there. The rest stay on the CPU, and read and write
/// the same blobs all the same.
pub(super) fn place(instruction: &mut Instruction, device: Device) {
    let can_run = match &instruction.action {
        Action::Op(op) | Action::Random { op, .. } => op.has_kernel(),
        // Only these work through `Call::memory`.
        Action::Helper(_) => instruction.origin.op_type.starts_with("Recurrent"),
        Action::Nested { .. } => false,
    };
    if can_run {
        instruction.device = device;
    }
}
