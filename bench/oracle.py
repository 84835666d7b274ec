"""What a race's outputs should be, from ONNX Runtime with its graph optimizations off."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from bench.zoo.samples import Array, Feeds

# For each integer product: where the input's zero point is, and then each weight and its own.
_INTEGER_PRODUCTS = {
    "QLinearConv": (2, [(3, 5)]),
    "QLinearMatMul": (2, [(3, 5)]),
    "QGemm": (2, [(3, 5)]),
    "ConvInteger": (2, [(1, 3)]),
    "MatMulInteger": (2, [(1, 3)]),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QAttention": (6, [(1, 7)]),
    "DynamicQuantizeMatMul": (0, [(1, 3)]),
    "DynamicQuantizeLSTM": (0, [(1, 9), (2, 11)]),
}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model with uint8 weights wherever uint8 inputs meet int8 ones.

    Without VNNI, ONNX Runtime's kernels for that pair saturate; those for two uint8 are exact.
    """
    exact = onnx.ModelProto()
    exact.CopyFrom(model)
    graphs = list(_graphs(exact.graph))
    signed = {t.name: t for g in graphs for t in g.initializer if t.data_type == t.INT8}
    for graph in graphs:
        for node in graph.node:
            input_zero, weights = _INTEGER_PRODUCTS.get(node.op_type, (0, []))
            names = dict(enumerate(node.input))
            for weight, zero in weights:
                given_zero = names.get(zero, "")
                if names[weight] not in signed or names.get(input_zero) in signed:
                    continue
                if given_zero and given_zero not in signed:
                    continue
                node.input.extend([""] * (zero + 1 - len(node.input)))
                for index in (weight, zero):
                    old = signed.get(node.input[index])
                    values = numpy_helper.to_array(old) if old else np.array(0, np.int8)
                    node.input[index] = f"{'+'.join(node.output)}#unsigned{index}"
                    shifted = np.asarray(values.view(np.uint8) ^ np.uint8(128))
                    graph.initializer.append(numpy_helper.from_array(shifted, node.input[index]))
    return exact


def run(model: Path | onnx.ModelProto, feeds: Feeds) -> list[Array]:
    """The outputs of the graph as written. A few of the optimizations change the result."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    parsed = (
        model if isinstance(model, onnx.ModelProto) else onnx.load(model, load_external_data=False)
    )
    if any(node.op_type in _INTEGER_PRODUCTS for g in _graphs(parsed.graph) for node in g.node):
        model = _with_unsigned_weights(parsed if parsed is model else onnx.load(str(model)))
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return list(onnxruntime.InferenceSession(source, options).run(None, feeds))


def relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's RMS error over its RMS value; infinite for a wrong shape or a NaN."""
    if [array.shape for array in actual] != [array.shape for array in expected]:
        return float("inf")
    errors = [
        np.linalg.norm(got.astype(float) - wanted) / (np.linalg.norm(wanted.astype(float)) or 1)
        for got, wanted in zip(actual, expected, strict=True)
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


@dataclass(frozen=True)
class Expectation:
    feeds: Feeds
    outputs: list[Array]
    tolerance: float  # Of `relative_error`.
    by_step: bool = False  # Whether octet must pass bench/stepwise.py too.

    def fault(self, outputs: Sequence[Array]) -> str | None:
        error = relative_error(outputs, self.outputs)
        if error <= self.tolerance:
            return None
        return f"outputs are off by {error:.2g}, where {self.tolerance:.2g} is allowed"


def expect_same(model: Path, feeds: Feeds) -> Expectation:
    """The model's own outputs, give or take the rounding of their type."""
    outputs = run(model, feeds)
    return Expectation(feeds, outputs, 1e-3 if outputs[0].itemsize >= 4 else 1e-2)


def expect_quantized(fp32: Path, int8: Path, feeds: Feeds) -> Expectation:
    """The fp32 outputs, give or take twice the error that the quantized file has by itself.

    In a deep network that shows only gross faults, so octet's layers are checked one by one too.
    What a recurrent cell quantizes cannot be shown, but such networks stay close to fp32.
    """
    outputs = run(fp32, feeds)
    nodes = onnx.load(fp32, load_external_data=False).graph.node
    by_step = not any(node.op_type in ("LSTM", "GRU") for node in nodes)
    tolerance = min(2 * relative_error(run(int8, feeds), outputs), 0.5 if by_step else 0.03)
    return Expectation(feeds, outputs, tolerance, by_step)


def multiply_adds(fp32: Path, feeds: Feeds) -> int:
    """The work of the Conv and Gemm nodes of a classifier, if each is computed directly."""
    model = onnx.load(fp32)
    weights = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
    return sum(
        output.size * int(np.prod(weights[node.input[1]])) // output.shape[1]
        for node, output in zip(nodes, run(model, feeds), strict=True)
    )
