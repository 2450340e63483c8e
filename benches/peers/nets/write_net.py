"""Usage: write_net.py NAME[:BATCH] FOLDER. Runs under Caffe2's Python."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnx
from architectures import CLASSIFIERS, NETS, Builder
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace
from caffe2.python.onnx.frontend import caffe2_net_to_onnx_model


def fix_weights(builder: Builder) -> NetDef:
    """Returns the init net with values in place of its random fills, so that all runtimes agree."""
    init = builder.model.param_init_net.Proto()
    for op in init.op:
        if op.type.startswith(("Xavier", "MSRA", "Gaussian", "Uniform")):
            shape = next(list(argument.ints) for argument in op.arg if argument.name == "shape")
            # Activations then neither vanish nor overflow in any of these nets.
            values = builder.random.normal(0, 1.2 / np.sqrt(np.prod(shape[1:])), np.prod(shape))
            op.type = "GivenTensorFill"
            del op.arg[:]
            op.arg.add(name="shape", ints=shape)
            op.arg.add(name="values", floats=values.tolist())
    return init


def write_onnx(net: NetDef, init: NetDef, inputs: dict[str, np.ndarray], path: Path) -> None:
    for op in net.op:
        if op.type == "Split" and all(argument.name != "axis" for argument in op.arg):
            op.arg.add(name="axis", i=1)  # The exporter assumes another default.
    for op in init.op:
        if op.type == "ConstantFill":  # The exporter takes only given values.
            op.type = "GivenTensorFill"
            op.arg.add(name="values", floats=workspace.FetchBlob(op.output[0]).ravel().tolist())
    shapes = {name: (onnx.TensorProto.FLOAT, value.shape) for name, value in inputs.items()}
    model = caffe2_net_to_onnx_model(net, init, shapes)
    # ONNX Runtime would not optimise weights that are also listed as inputs.
    fed = [value for value in model.graph.input if value.name in inputs]
    del model.graph.input[:]
    model.graph.input.extend(fed)
    onnx.save(model, str(path))


def main(label: str, folder: Path) -> None:
    name, *batch = label.split(":")
    builder = Builder(name)
    results = [str(blob) for blob in NETS[name](builder, *map(int, batch))]
    net, init = builder.net.Proto(), fix_weights(builder)
    net.external_output[:] = results
    net.external_input[:] = sorted(set(net.external_input))

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.pb").write_bytes(net.SerializeToString())
    (folder / "init.pb").write_bytes(init.SerializeToString())
    np.savez(folder / "inputs.npz", **builder.inputs)
    workspace.RunNetOnce(init)
    for blob, value in builder.inputs.items():
        workspace.FeedBlob(blob, value)
    workspace.RunNetOnce(net)
    if name in CLASSIFIERS:
        write_onnx(net, init, builder.inputs, folder / "model.onnx")
    # Written last, since it marks the folder as complete.
    np.savez(folder / "expected.npz", **{blob: workspace.FetchBlob(blob) for blob in results})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
