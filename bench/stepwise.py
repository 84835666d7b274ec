"""Checks a quantized network one layer at a time.

Its outputs alone prove little: one value rounded the other way changes thousands in later layers,
until two correct engines differ by as much as each differs from fp32. So the engine shows the
quantized input of every layer, and the oracle recomputes each from the engine's own earlier ones.
Those tensors are in memory anyway, so showing them leaves the fused steps as they are timed.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from bench import oracle
from bench.zoo.samples import Array, Feeds

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# A tie may round either way, and the quantizers between two layers may enlarge that a little.
MOST_LEVELS = 8
# The ties of a 2x2 average give up to 0.125, and truncating in place of rounding 0.25 to 0.5.
MEAN_SQUARE = 0.15
# Of `relative_error`, for the outputs.
TOLERANCE = 1e-2


def _checkpoints(model: onnx.ModelProto) -> list[str]:
    """The codes that layers read, and those of averages, whose many ties must not be passed on.

    Attention's weights are left out: they are never in memory, and showing them would split it.
    """
    nodes = model.graph.node
    read = {name for node in nodes if node.op_type in LAYERS for name in node.input}
    codes = {n.input[0] for n in nodes if n.op_type == "DequantizeLinear" and n.output[0] in read}
    codes |= {node.input[0] for node in nodes if node.op_type == "MatMulInteger"}
    averages = {node.output[0] for node in nodes if node.op_type == "AveragePool"}
    weights = {node.output[0] for node in nodes if node.op_type == "Softmax"}
    return [
        node.output[0]
        for node in nodes
        if node.op_type == "DynamicQuantizeLinear"
        or (
            node.op_type == "QuantizeLinear"
            and node.input[0] not in weights
            and (node.output[0] in codes or node.input[0] in averages)
        )
    ]


def _make_products_exact(model: onnx.ModelProto) -> None:
    """Gives MatMulInteger unsigned weights: without VNNI, the oracle saturates on signed ones."""
    signed = {t.name: t for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8}
    for node in model.graph.node:
        if node.op_type == "MatMulInteger" and node.input[1] in signed:
            x, weights, x_zero, zero = [*node.input, "", ""][:4]
            zero_point = to_array(signed[zero]) if zero else np.zeros((), np.int8)
            names = [f"{node.output[0]}:{role}" for role in ("weights", "zero")]
            for name, array in zip(names, (to_array(signed[weights]), zero_point), strict=True):
                model.graph.initializer.append(
                    from_array(array.view(np.uint8) ^ np.uint8(128), name)
                )
            node.input[:] = [x, names[0], x_zero, names[1]]


def _cut(model: onnx.ModelProto, values: Feeds) -> Feeds:
    """Makes the readers of `values` read new inputs instead, and returns the feeds for those."""
    for node in model.graph.node:
        node.input[:] = [f"given:{name}" if name in values else name for name in node.input]
    feeds = {f"given:{name}": array for name, array in values.items()}
    for name, array in feeds.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, None))
    return feeds


def _fault(name: str, actual: Array, expected: Array) -> str | None:
    levels = np.abs(actual.astype(np.int64) - expected)
    squares = np.square(levels).sum()
    # The second term allows for a few ties in a tensor of a few values.
    if levels.max() <= MOST_LEVELS and squares <= MEAN_SQUARE * levels.size + MOST_LEVELS:
        return None
    wrong = np.count_nonzero(levels)
    return (
        f"{wrong} of the {levels.size} values of '{name}' are off, by up to {levels.max()} levels"
    )


def check(
    file: Path, feeds: Feeds, outputs: list[Array], run: Callable[[onnx.ModelProto], list[Array]]
) -> str | None:
    """What is wrong with an engine's `outputs` for `file`. `run` gives the engine a model."""
    model = onnx.load(file)
    names = _checkpoints(model)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    shown = dict(zip(names, run(model)[len(outputs) :], strict=True))
    _make_products_exact(model)
    expected = oracle.run(model, feeds | _cut(model, shown))
    for name, wanted in zip(names, expected[len(outputs) :], strict=True):
        if fault := _fault(name, shown[name], wanted):
            return fault
    return oracle.Expectation(feeds, expected[: len(outputs)], TOLERANCE).fault(outputs)
