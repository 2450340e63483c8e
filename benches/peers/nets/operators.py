"""Usage: operators.py VARFLOW [REGEX]. Runs under Caffe2's Python; see the README.

Times operators alone on varflow and on Caffe2's plain CPU back end, and compares their results.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import core, workspace
from numpy.typing import NDArray

ROUNDS = 3
# How long each timing of a round lasts, in milliseconds.
ROUND = 100
RANDOM = np.random.default_rng(0)
# The operator's type, its inputs, the inputs or new blobs that it writes, and its arguments.
Case = tuple[str, list[Any], str, dict[str, Any]]


def floats(*shape: int) -> NDArray[np.float32]:
    return RANDOM.uniform(0.1, 1, shape).astype(np.float32)


def indices(count: int, below: int) -> NDArray[np.int32]:
    return RANDOM.integers(below, size=count, dtype=np.int32)


def matrix_cases(rows: int, cols: int) -> Iterator[Case]:
    x, row, labels, rate = floats(rows, cols), floats(cols), indices(rows, cols), floats(1) / 1e4
    for name in "Relu Sigmoid Tanh Exp Log Sqrt Softmax Transpose SumElements ArgMax".split():
        yield name, [x], "y", {}
    for name in "Add Mul Div Sum Max ReluGradient SoftmaxGradient SquaredL2Distance".split():
        yield name, [x, floats(rows, cols)], "y", {}
    yield "Add", [x, row], "y", {"broadcast": 1}
    for axis in range(2):
        yield "ReduceSum", [x], "y", {"axes": [axis]}
        yield "Concat", [x, x], "y sizes", {"axis": axis}
    yield "Split", [x], "y z", {"axis": 1}
    yield "Cast", [x], "y", {"to": 2}
    yield "TopK", [x], "y z", {"k": 5}
    yield "LayerNorm", [x], "y mean deviation", {}
    yield "Accuracy", [x, labels], "y", {}
    yield "SoftmaxWithLoss", [x, labels], "y loss", {}
    for count in (1, rows):
        data, weights = floats(count, cols), floats(cols, cols)
        yield "FC", [data, weights, row], "y", {}
        yield "FCGradient", [data, weights, data], "dw db dx", {}
    yield "MatMul", [x, floats(cols, cols)], "y", {}
    yield "BatchMatMul", [floats(rows, 24, 40), floats(rows, 40, 24)], "y", {}
    yield "MomentumSGDUpdate", [x, x, rate, x], "x0 x1 x3", {"momentum": 0.9}
    yield "Adagrad", [x, x, x, rate], "x0 x1", {}
    yield "Adam", [x, x, x, x, rate, np.array([9])], "x0 x1 x2", {}
    table, chosen = floats(20 * cols, 64), indices(16 * rows, 20 * cols)
    yield "Gather", [table, chosen], "y", {}
    yield "SparseLengthsSum", [table, chosen, np.full(rows, 16, np.int32)], "y", {}
    yield "SparseAdagrad", [table, table, chosen, floats(16 * rows, 64), rate], "x0 x1", {}


def image_cases(batch: int, channels: int, side: int) -> Iterator[Case]:
    x, each = floats(batch, channels, side, side), floats(channels)
    for kernel, group in ((1, 1), (3, 1), (3, channels)):
        weights = floats(channels, channels // group, kernel, kernel)
        window = {"kernel": kernel, "pad": kernel // 2, "group": group}
        yield "Conv", [x, weights, each], "y", window
        yield "ConvGradient", [x, weights, x], "dw db dx", window
    yield "ConvTranspose", [x, floats(channels, channels, 2, 2)], "y", {"kernel": 2, "stride": 2}
    yield "MaxPool", [x], "y", {"kernel": 3, "stride": 2}
    yield "AveragePool", [x], "y", {"kernel": 2, "stride": 2}
    yield "AveragePool", [x], "y", {"global_pooling": 1}
    yield "SpatialBN", [x, *[each] * 4], "y", {"is_test": 1}
    yield "SpatialBN", [x, *[each] * 4], "y x3 x4 mean inverse", {"is_test": 0}
    yield "InstanceNorm", [x, each, each], "y", {}
    yield "LRN", [x], "y scale", {"size": 5, "alpha": 1e-4, "beta": 0.75}
    yield "PRelu", [x, each], "y", {}
    yield "ChannelShuffle", [x], "y", {"group": 2}
    yield "NCHW2NHWC", [x], "y", {}
    yield "PadImage", [x], "y", {"pad": 1, "mode": "reflect"}
    yield "ResizeNearest", [x], "y", {"width_scale": 2.0, "height_scale": 2.0}


def compare(varflow: str, case: Case, folder: Path) -> tuple[float, float]:
    """The best of the rounds' medians in microseconds, for varflow and for Caffe2."""
    name, values, written, arguments = case
    inputs, outputs = {f"x{at}": value for at, value in enumerate(values)}, written.split()
    operator = core.CreateOperator(name, list(inputs), outputs, **arguments)
    net = NetDef(name="timed", op=[operator], external_input=inputs, external_output=outputs[:1])
    (folder / "net.pb").write_bytes(net.SerializeToString())
    # Only fed inputs count as new in each of varflow's runs, so the rest are weights.
    np.savez(folder / "state.npz", **inputs)
    np.save(folder / "x0.npy", values[0])
    files = [f"{folder}/net.pb", f"--load={folder}/state.npz", f"--input=x0={folder}/x0.npy"]

    workspace.ResetWorkspace()
    for blob, value in inputs.items():
        workspace.FeedBlob(blob, value)
    workspace.CreateNet(net)
    workspace.RunNet(net.name)
    subprocess.run([varflow, "run", *files, f"--output={folder}/out.npz"], check=True)
    result = np.load(folder / "out.npz")[outputs[0]]
    np.testing.assert_allclose(result, workspace.FetchBlob(outputs[0]), 1e-3, 1e-4, err_msg=name)

    def time_caffe2() -> float:
        return float(workspace.BenchmarkNet(net.name, 0, 1, False)[0])

    runs = min(5000, max(5, round(ROUND / time_caffe2())))
    theirs = [float(np.median([time_caffe2() for _ in range(runs)])) for _ in range(ROUNDS)]
    time.sleep(0.25)  # Caffe2's OpenMP threads go on spinning.
    bench = [varflow, "bench", *files, "--json", f"--iters={runs}"]
    ours = [json.loads(subprocess.check_output(bench))["ms_per_iter"] for _ in range(ROUNDS)]
    return 1000 * min(ours), 1000 * min(theirs)


def main(varflow: str, only: str = "") -> None:
    cases = [*matrix_cases(16, 96), *image_cases(1, 16, 14)]
    cases += [*matrix_cases(500, 1000), *image_cases(4, 96, 54)]
    workspace.GlobalInit(["caffe2"])
    for case in cases:
        label = f"{case[0]} {list(case[1][0].shape)} {case[3] or ''}"
        if re.search(only, label):
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs = compare(varflow, case, Path(folder))
            print(f"| {label} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
