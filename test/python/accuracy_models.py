"""Small seeded models with the faults that make real ones hard to quantize."""

import numpy as np
from image_models import save_model
from onnx import helper


class Net:
    """Nodes are named after their outputs."""

    def __init__(self):
        self.random = np.random.default_rng(1)
        self.nodes = []
        self.constants = {}

    def node(self, op, name, *inputs, **attributes):
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{index}")
            if not isinstance(value, str):
                array = np.asarray(value)
                self.constants[names[-1]] = array.astype("f4") if array.dtype == "f8" else array
        self.nodes.append(helper.make_node(op, names, [name], name=name, **attributes))
        return name

    def weights(self, *shape):
        return self.random.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))

    def conv(self, name, x, weights, bias=None, group=1):
        bias = self.random.normal(size=len(weights)) / 10 if bias is None else bias
        pads = [weights.shape[-1] // 2] * 4
        return self.node("Conv", name, x, weights, bias, pads=pads, group=group)

    def classify(self, x, channels):
        pooled = self.node("Flatten", "features", self.node("GlobalAveragePool", "pool", x))
        self.node("Gemm", "y", pooled, self.weights(10, channels), np.zeros(10), transB=1)

    def save(self, path, input_shape=("N", 3, 8, 8), output_shape=("N", 10)):
        inputs, outputs = {"x": list(input_shape)}, {"y": list(output_shape)}
        return save_model(path, self.nodes, inputs, outputs, self.constants)


def uneven_channels(path):
    """An inverted residual block whose channels differ a hundredfold in range."""
    net = Net()
    spread = np.geomspace(0.01, 1, 16)
    rows, columns = spread[:, None, None, None], spread[:, None, None]
    stem = net.conv("stem", "x", net.weights(16, 3, 3, 3) * rows, spread / 10)
    x = net.conv("expand", stem, net.weights(16, 16, 1, 1) * rows / columns, spread / 10)
    x = net.node("Clip", "relu6", x, 0.0, 6.0)
    x = net.node(
        "Relu", "relu", net.conv("depthwise", x, net.weights(16, 1, 3, 3) / rows, group=16)
    )
    x = net.conv("project", x, net.weights(16, 16, 1, 1) * rows, spread / 10)
    x = net.conv("head", net.node("Add", "sum", x, stem), net.weights(32, 16, 1, 1) / columns)
    net.classify(net.node("Relu", "last", x), 32)
    return net.save(path)


def fragile_conv(net, name, x, weights, offset):
    """A layer that reads a small signal on an offset, which takes up most of any scale."""
    # Abs hides the channels from the corrections that would otherwise remove the offset.
    x = net.node("Add", f"{name}_offset", net.node("Abs", f"{name}_size", x), float(offset))
    x = net.node("Abs", f"{name}_raised", x)
    return net.conv(name, x, weights, -offset * weights.sum(axis=(1, 2, 3)))


def fragile_chain(path, layers, fragile, offset):
    """Layers that pass their input on with a little added, some of which are fragile."""
    net = Net()
    x = "x"
    for index in range(layers):
        weights = np.eye(3)[:, :, None, None] + net.weights(3, 3, 1, 1) / layers
        if index in fragile:
            x = fragile_conv(net, f"layer{index}", x, weights, offset)
        else:
            x = net.conv(f"layer{index}", x, weights, np.zeros(3))
    net.node("Neg", "y", x)
    return net.save(path, output_shape=("N", 3, 8, 8))


def shut_gates(path):
    """A squeeze-and-excite block whose loud channels meet gates that are nearly shut."""
    net = Net()
    opening = np.geomspace(0.01, 0.9, 16)
    weights = net.weights(16, 3, 3, 3) / opening[:, None, None, None]
    x = net.node("Relu", "map", net.conv("expand", "x", weights))
    weights = net.weights(16, 16, 1, 1) * opening[:, None, None] / 8
    gate = net.node("GlobalAveragePool", "pool", x)
    gate = net.conv("excite", gate, weights, np.log(opening / (1 - opening)))
    x = net.node("Mul", "gated", x, net.node("Sigmoid", "gate", gate))
    net.conv("y", x, net.weights(8, 16, 1, 1))
    return net.save(path, output_shape=("N", 8, 8, 8))


def one_bad_layer(path):
    """The layer "fragile" reads a small signal on a huge offset, which no scale can resolve."""
    net = Net()
    x = net.node("Relu", "relu1", net.conv("first", "x", net.weights(16, 3, 3, 3)))
    x = fragile_conv(net, "fragile", x, net.weights(16, 16, 1, 1), 3000)
    x = net.node("Relu", "relu3", net.conv("third", x, net.weights(32, 16, 3, 3)))
    net.classify(x, 32)
    return net.save(path)


def transformer_block(path):
    """A feed-forward block with a few huge channels after the norm and after the activation."""
    net = Net()
    loud = np.where(np.arange(32) % 16 == 0, 60.0, 1.0)
    x = net.node("LayerNormalization", "norm", "x", loud, np.zeros(32))
    x = net.node("MatMul", "up", x, net.weights(32, 32) * loud / loud[:, None])
    x = net.node("Add", "biased", x, np.zeros(32))
    x = net.node("Mul", "swish", x, net.node("Sigmoid", "gate", x))
    x = net.node("MatMul", "down", x, net.weights(32, 32) / loud[:, None])
    net.node("Add", "y", x, np.zeros(32))
    return net.save(path, ("N", 12, 32), ("N", 12, 32))


def inputs(count, seed, shape=(3, 8, 8)):
    """Items that differ in their channels' means, so that pooled features differ too."""
    random = np.random.default_rng(seed)
    means = random.normal(size=(count, shape[0], *[1] * (len(shape) - 1)))
    return (means + random.normal(size=(count, *shape)) / 2).astype(np.float32)


def save_samples(folder, items, batch=1):
    folder.mkdir()
    for start in range(0, len(items), batch):
        np.save(folder / f"{start:05}.npy", items[start : start + batch])
    return folder
