//! Tensors on GPUs.

use varflow_ops::array::Device;
use varflow_ops::tensor::{Call, Tensor};

use crate::support::{assert_mentions, engines};
use crate::{FIRST, SECOND};

#[test]
fn results_stay_on_their_operands_device() {
    let gpu = stand_in!();
    for engine in engines() {
        let host = Tensor::from_slice(&engine, [2, 2], &[1.0f32, -2.0, 3.0, 4.5]).unwrap();
        let x = host.to_device(FIRST).unwrap();
        gpu.reset_counts();
        let mut y = (&host * &x).relu().unwrap();
        y -= &x * 2.0;
        let moved = y.to_device(SECOND).unwrap();
        moved.wait().unwrap();
        assert_eq!((y.device(), moved.device()), (FIRST, SECOND));
        let calls = ["cuLaunchKernel", "cuMemcpyPeerAsync", "cuMemcpyDtoHAsync_v2"];
        assert_eq!(calls.map(|symbol| gpu.calls(symbol)), [4, 1, 0]);

        let floored = Call::new("Floor").run(&[&moved]).unwrap();
        let back = (&floored + &x).to_device(Device::Cpu).unwrap();
        assert_eq!(back.device(), Device::Cpu);
        assert_eq!(back.to_vec::<f32>().unwrap(), [0.0, 6.0, 6.0, 15.5]);
        assert_mentions(host.to_device(Device::Cuda(7)).unwrap_err(), &["7"]);
    }
}
