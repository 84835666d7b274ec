"""Small float models to quantize, and a view of where a quantized one has its quantizers."""

from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.oracle import relative_error
from bench.oracle import run as run_in_onnxruntime


class Net:
    """Builds a graph. A node and its output share a name; `channels` follows the 4-D values."""

    def __init__(self, opset=17, prefix="", seed=0):
        self.opset, self.prefix = opset, prefix
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.channels = [], [], [], {}

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.channels[name] = shape[1] if len(shape) > 1 else None
        return name

    def constant(self, array):
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(
            numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}")
        )
        return self.constants[-1].name

    def weights(self, *shape, fan_in=None):
        return self.random.normal(size=shape) / np.sqrt(fan_in or np.prod(shape[1:]))

    def op(self, kind, *inputs, name=None, outputs=1, channels=None, **attributes):
        """An input that is no string becomes a constant."""
        name = name or f"{self.prefix}{kind.lower()}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [name] + [f"{name}.{i}" for i in range(1, outputs)]
        self.nodes.append(helper.make_node(kind, names, results, name, **attributes))
        for result in results:
            self.channels[result] = channels or (self.channels.get(names[0]) if names else None)
        return name if outputs == 1 else results

    def conv(self, x, channels, kernel=1, stride=1, group=1, name=None):
        weights = self.weights(channels, self.channels[x] // group, kernel, kernel)
        bias = self.random.normal(size=channels) / 10
        geometry = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": group}
        return self.op("Conv", x, weights, bias, name=name, channels=channels, **geometry)

    def norm(self, x):
        def values(low, high):
            return self.random.uniform(low, high, self.channels[x])

        spread, shift = (0.7, 1.3), (-0.1, 0.1)
        parts = (values(*spread), values(*shift), values(*shift), values(*spread))
        return self.op("BatchNormalization", x, *parts)

    def relu(self, x):
        return self.op("Relu", x)

    def max_pool(self, x, kernel=3, stride=2):
        geometry = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.op("MaxPool", x, kernel_shape=[kernel] * 2, **geometry)

    def concat(self, *parts, name=None):
        channels = sum(self.channels[part] or 0 for part in parts)
        return self.op("Concat", *parts, axis=1, channels=channels, name=name)

    def classify(self, x):
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Gemm", pooled, self.weights(10, self.channels[x]), np.zeros(10), transB=1)

    def graph(self, *outputs):
        declared = [onnx.ValueInfoProto(name=x) if isinstance(x, str) else x for x in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, declared, self.constants)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=8)
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.value_info[:]
        return model


def random_feeds(model, count=4):
    """Normal floats, or indices below 10. A dynamic dimension is 1."""
    random = np.random.default_rng(1)

    def draw(value):
        tensor = value.type.tensor_type
        shape = [dim.dim_value or 1 for dim in tensor.shape.dim]
        kind = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.normal(size=shape) if kind.kind == "f" else random.integers(10, size=shape)
        return np.asarray(values).astype(kind)

    return [{value.name: draw(value) for value in model.graph.input} for _ in range(count)]


class Placed:
    """A graph in the QDQ form."""

    def __init__(self, graph):
        self.graph = graph
        self.producers = {output: node for node in graph.node for output in node.output}
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.counts = Counter(node.op_type for node in graph.node)

    def nodes(self, kind):
        return [node for node in self.graph.node if node.op_type == kind]

    def node(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def dequantizer(self, value):
        node = self.producers.get(value)
        return node if node is not None and node.op_type == "DequantizeLinear" else None

    def reads(self, node):
        """A letter for each input: q is dequantized, c is a plain constant, f is anything else."""
        node = self.node(node) if isinstance(node, str) else node
        return "".join(
            "q" if self.dequantizer(x) else "c" if x in self.constants else "f"
            for x in node.input
            if x
        )

    def stored(self, name, position):
        """The constant inputs of the DequantizeLinear before that input; None for the others."""
        return [
            self.constants.get(x) for x in self.dequantizer(self.node(name).input[position]).input
        ]

    def scale(self, name, position=0):
        return self.stored(name, position)[1]

    def summary(self):
        """How many nodes there are of each type and `reads`, as in {"Conv qqq": 2}."""
        nodes = [node for node in self.graph.node if "uantizeLinear" not in node.op_type]
        return dict(Counter(f"{node.op_type} {self.reads(node)}" for node in nodes))


class Quantized(Placed):
    """A file that octet wrote, which must pass onnx.checker."""

    def __init__(self, job, path, result=None):
        self.job, self.path, self.result = job, path, result
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        super().__init__(self.model.graph)

    def outputs(self):
        """From octet, and from ONNX Runtime."""
        feeds = self.job.feeds[0]
        return self.job.octet.run(self.path, feeds), run_in_onnxruntime(self.path, feeds)

    def error(self):
        """The relative RMS error of the worst output in either runtime."""
        expected = run_in_onnxruntime(self.job.source, self.job.feeds[0])
        return max(relative_error(actual, expected) for actual in self.outputs())


class Job:
    """A float model and its calibration samples, in a folder."""

    def __init__(self, octet, folder, model, feeds=None):
        self.octet, self.folder = octet, folder
        self.source, self.samples = folder / "model.onnx", folder / "samples"
        self.samples.mkdir(parents=True)
        onnx.save(model, self.source)
        self.feeds = feeds or random_feeds(model)
        for index, sample in enumerate(self.feeds):
            np.savez(self.samples / f"{index}.npz", **sample)

    def _arguments(self, flags):
        output = self.folder / f"{len(list(self.folder.iterdir()))}.onnx"
        has_data = {"--dynamic", "--weights", "--statistics", "--calibration"} & set(flags)
        data = () if has_data else ("--calibration", self.samples)
        method = (
            () if {"--method", "--dynamic", "--weights"} & set(flags) else ("--method", "minmax")
        )
        return output, ("quantize", self.source, "-o", output, "--threads", 1, *data, *method)

    def quantize(self, *flags):
        """With MinMax on the samples, unless the flags say otherwise."""
        output, arguments = self._arguments(flags)
        return Quantized(self, output, self.octet.json(*arguments, *flags))

    def refusal(self, *flags, status=1):
        """The error message; no file may be left."""
        output, arguments = self._arguments(flags)
        message = self.octet(*arguments, *flags, status=status).stderr
        assert not output.exists()
        return message
