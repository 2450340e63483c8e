"""Usage: time_peer.py FOLDER VARIANT THREADS ITERATIONS OUT.npz. Runs under the peer's Python.

Saves the first iteration's results, and prints the median of the timed ones as JSON.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from caffe2.proto.caffe2_pb2 import NetDef

WARMUP = 3
# The first results, and a function that runs once more and returns the milliseconds.
Started = tuple[dict[str, Any], Callable[[], float]]


def start_onnxruntime(folder: Path, threads: int) -> Started:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    inputs = dict(np.load(folder / "inputs.npz"))

    def iterate() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return 1000 * (time.perf_counter() - start)

    return dict(zip(np.load(folder / "expected.npz"), session.run(None, inputs))), iterate


def move_to_ideep(net: NetDef, fuse: bool) -> None:
    from caffe2.proto.caffe2_pb2 import IDEEP, DeviceOption
    from caffe2.python import workspace

    device = DeviceOption(device_type=IDEEP)
    for blob in workspace.Blobs():
        value = workspace.FetchBlob(blob)
        if getattr(value, "dtype", None) == np.float32:
            workspace.FeedBlob(blob, value, device)
    trains = any(op.is_gradient_op for op in net.op)
    for op in net.op:
        op.device_option.device_type = IDEEP
        if trains and ("Conv" in op.type or "Pool" in op.type):
            op.arg.add(name="training_mode", i=1)
    if fuse:
        fused = workspace.C.transform_optimizeForMKLDNN(net.SerializeToString(), trains)
        net.ParseFromString(fused)


def start_caffe2(folder: Path, backend: str, net_type: str, threads: int) -> Started:
    from caffe2.proto.caffe2_pb2 import NetDef
    from caffe2.python import workspace

    workspace.GlobalInit(["caffe2", f"--caffe2_rnn_executor={net_type != 'simple':d}"])
    workspace.RunNetOnce((folder / "init.pb").read_bytes())
    for blob, value in np.load(folder / "inputs.npz").items():
        workspace.FeedBlob(blob, value)
    net = NetDef.FromString((folder / "net.pb").read_bytes())
    if backend.startswith("ideep"):
        move_to_ideep(net, fuse=backend == "ideep_fused")
    net.name, net.type, net.num_workers = "timed", net_type, threads
    for op in net.op:
        if "RecurrentNetwork" in op.type:
            op.arg.add(name="rnn_executor.num_threads", i=threads)
        elif op.type == "Conv" and backend in ("nnpack", "eigen"):
            op.engine = backend.upper()
    workspace.CreateNet(net)
    workspace.RunNet(net.name)
    results = {blob: workspace.FetchBlob(blob) for blob in net.external_output}
    return results, lambda: float(workspace.BenchmarkNet(net.name, 0, 1, False)[0])


def main(folder: str, variant: str, threads: str, iterations: str, output: str) -> None:
    if variant == "onnxruntime":
        results, iterate = start_onnxruntime(Path(folder), int(threads))
    else:
        backend, net_type, _ = variant.split("/")
        results, iterate = start_caffe2(Path(folder), backend, net_type, int(threads))
    np.savez(output, **results)
    times = [iterate() for _ in range(WARMUP + int(iterations))][WARMUP:]
    print(json.dumps({"ms_per_iter": statistics.median(times)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
