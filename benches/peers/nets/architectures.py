"""The benchmark nets' operators. Each function returns the blobs that its net is run for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from caffe2.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING
from caffe2.python import brew, model_helper, optimizer, rnn_cell
from caffe2.python.core import BlobReference as Blob
from caffe2.python.modeling.initializers import Initializer
from caffe2.python.models import resnet, shufflenet

Layer = Callable[..., Blob]
CLASSES = 1000


class Builder:
    """Adds layers to a net, and keeps count of each blob's channels."""

    def __init__(self, name: str) -> None:
        self.model = model_helper.ModelHelper(name, arg_scope={"order": "NCHW", "use_cudnn": False})
        self.net = self.model.net
        self.random = np.random.default_rng(1)
        self.inputs: dict[str, Any] = {}
        self.channels: dict[Blob, int] = {}

    def given(self, value: np.ndarray) -> Blob:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = value
        return self.net.AddExternalInput(name)

    def noise(self, *shape: int) -> Blob:
        blob = self.given(self.random.standard_normal(shape, np.float32))
        self.channels[blob] = shape[:2][-1]
        return blob

    def layer(self, helper: Layer, x: Blob, channels: int, *sizes: int, **arguments: float) -> Blob:
        y = helper(self.model, x, f"layer{len(self.net.Proto().op)}", *sizes, **arguments)
        self.channels[y] = channels
        return y

    def conv(self, x: Blob, channels: int, kernel: int, **arguments: float) -> Blob:
        return self.layer(brew.conv, x, channels, self.channels[x], channels, kernel, **arguments)

    def convs(self, x: Blob, *layers: tuple[int, int], stride: int = 1) -> Blob:
        """Padded and rectified convolutions, each given as channels and kernel."""
        for channels, kernel in layers:
            x = self.conv(x, channels, kernel, pad=kernel // 2, stride=stride)
            self.net.Relu(x, x)
        return x

    def dense(self, x: Blob, *widths: int) -> Blob:
        """Fully connected layers, with a rectifier between each two."""
        for index, width in enumerate(widths):
            x = self.net.Relu(x, x) if index else x
            x = self.layer(brew.fc, x, width, self.channels[x], width)
        return x

    def same(self, helper: Layer, x: Blob, **arguments: float) -> Blob:
        return self.layer(helper, x, self.channels[x], **arguments)

    def halve(self, x: Blob) -> Blob:
        return self.same(
            brew.max_pool, x, kernel=3, stride=2, pad=0, legacy_pad=CAFFE_LEGACY_POOLING
        )

    def join(self, *parts: Blob) -> Blob:
        return self.layer(brew.concat, list(parts), sum(self.channels[part] for part in parts))

    def train(self, scores: Blob, batch: int) -> list[Blob]:
        labels = self.given(self.random.integers(10, size=batch, dtype=np.int32))
        loss = self.net.SoftmaxWithLoss([scores, labels], ["chances", "loss"])[1]
        self.model.AddGradientOperators([loss])
        optimizer.build_sgd(self.model, 0.001, momentum=0.9, nesterov=0)
        return [loss] + [f"{weight}_momentum" for weight in self.model.params]


def resnet50(b: Builder, image: Blob) -> Blob:
    return resnet.create_resnet50(b.model, image, 3, CLASSES, is_test=True, no_loss=True, no_bias=1)


def shufflenet_v2(b: Builder, image: Blob) -> Blob:
    return shufflenet.create_shufflenet(b.model, image, 3, CLASSES, is_test=True, no_loss=True)


def squeezenet1_1(b: Builder, image: Blob) -> Blob:
    x = b.conv(image, 64, 3, stride=2)
    b.net.Relu(x, x)
    for stage in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = b.halve(x)
        for width in stage:
            x = b.convs(x, (width, 1))
            x = b.join(b.convs(x, (4 * width, 1)), b.convs(x, (4 * width, 3)))
    x = b.convs(b.same(brew.dropout, x, is_test=1), (CLASSES, 1))
    return b.same(brew.average_pool, x, global_pooling=1)


def inception_v1(b: Builder, image: Blob) -> Blob:
    def normalise(x: Blob) -> Blob:
        return b.same(brew.lrn, x, size=5, alpha=1e-4, beta=0.75, bias=1.0)

    # Table 1 of Szegedy et al., "Going Deeper with Convolutions".
    stages = [
        ["64 96 128 16 32 32", "128 128 192 32 96 64"],
        [
            "192 96 208 16 48 64",
            "160 112 224 24 64 64",
            "128 128 256 24 64 64",
            "112 144 288 32 64 64",
            "256 160 320 32 128 128",
        ],
        ["256 160 320 32 128 128", "384 192 384 48 128 128"],
    ]
    x = normalise(b.halve(b.convs(image, (64, 7), stride=2)))
    x = normalise(b.convs(x, (64, 1), (192, 3)))
    for stage in stages:
        x = b.halve(x)
        for module in stage:
            widths = list(zip(map(int, module.split()), [1, 1, 3, 1, 5, 1]))
            branches = [b.convs(x, *layers) for layers in (widths[:1], widths[1:3], widths[3:5])]
            pooled = b.same(brew.max_pool, x, kernel=3, pad=1)
            x = b.join(*branches, b.convs(pooled, widths[5]))
    x = b.same(brew.average_pool, x, global_pooling=1)
    return b.dense(b.same(brew.dropout, x, is_test=1), CLASSES)


def dlrm(b: Builder, batch: int = 128) -> list[Blob]:
    tables, rows, width = 8, 50_000, 64
    bottom = b.dense(b.noise(batch, 13), 512, 256, width)
    features = [b.net.Relu(bottom, bottom)]
    for index in range(tables):
        table = b.model.create_param(f"table{index}", [rows, width], Initializer("UniformFill"))
        lengths = b.random.integers(81, size=batch, dtype=np.int32)
        ids = b.random.integers(rows, size=lengths.sum())
        features.append(b.net.SparseLengthsSum([table, b.given(ids), b.given(lengths)], 1))
    stack = b.net.Concat(features, 2, axis=1, add_axis=1)[0]
    products = b.net.Flatten(b.net.BatchMatMul([stack, stack], 1, trans_b=1), 1)
    below = [row * len(features) + col for row in range(len(features)) for col in range(row)]
    pairs = b.model.param_init_net.GivenTensorIntFill([], "pairs", shape=[len(below)], values=below)
    picked = b.net.BatchGather([products, b.net.AddExternalInput(pairs)], 1)
    b.channels[picked] = len(below)
    return [b.net.Sigmoid(b.dense(b.join(bottom, picked), 512, 256, 1), 1)]


def mlp_train(b: Builder, batch: int = 64) -> list[Blob]:
    return b.train(b.dense(b.noise(batch, 784), 1024, 1024, 10), batch)


def lenet_train(b: Builder, batch: int = 64) -> list[Blob]:
    x = b.noise(batch, 1, 28, 28)
    for channels in (20, 50):
        x = b.same(brew.max_pool, b.conv(x, channels, 5), kernel=2, stride=2)
    b.channels[x] *= 4 * 4
    return b.train(b.dense(x, 500, 10), batch)


def lstm(b: Builder, batch: int) -> list[Blob]:
    steps, width, layers = 100, 256, 3
    x, lengths = b.noise(steps, batch, width), b.given(np.full(batch, steps, np.int32))
    start = [b.noise(1, batch, width) for _ in range(2 * layers)]
    sizes = [width] * layers
    return [rnn_cell.LSTM(b.model, x, lengths, start, width, sizes, "lstm", forward_only=True)[0]]


def tiny_dag(b: Builder, _batch: int = 1) -> list[Blob]:
    row = [b.noise(16) for _ in range(20)]
    for _ in range(50):
        others = [row[index] for index in b.random.integers(len(row), size=len(row))]
        row = [b.net.Sub(list(pair), 1) for pair in zip(row, others)]
        row = [b.net.Tanh(x, 1) for x in row]
    return row


def classifier(body: Callable[[Builder, Blob], Blob]) -> Callable[..., list[Blob]]:
    return lambda b, batch=1: [b.net.Softmax(body(b, b.noise(batch, 3, 224, 224)), "chances")]


CLASSIFIERS = {
    body.__name__: classifier(body)
    for body in (resnet50, squeezenet1_1, inception_v1, shufflenet_v2)
}
OTHERS: list[Callable[..., list[Blob]]] = [dlrm, mlp_train, lenet_train, lstm, tiny_dag]
NETS = CLASSIFIERS | {build.__name__: build for build in OTHERS}
