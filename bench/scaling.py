"""How loading grows with the size of a graph, and throughput with the number of sessions."""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.paths import BUILD, CACHE, cached

SIZES = (1_000, 10_000, 100_000)
CHANNELS = 4


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op_type: str, *inputs: str, axis: int | None = None) -> str:
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], axis=axis))
        return output

    def constant(self, value: float, shape: tuple[int, ...] = (), dtype: str = "float32") -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.full(shape, value, dtype), name))
        return name


def quantized(graph: Graph, x: str, scale: str) -> str:
    return graph.add("DequantizeLinear", graph.add("QuantizeLinear", x, scale), scale)


def convolution(graph: Graph, x: str) -> str:
    y = graph.add("Conv", x, graph.constant(0.1, (CHANNELS, CHANNELS, 1, 1)))
    return graph.add("Relu", graph.add("Add", y, x))


def quantized_convolution(graph: Graph, x: str) -> str:
    scale = graph.constant(0.01)
    weights = graph.constant(1, (CHANNELS, CHANNELS, 1, 1), "int8")
    x = quantized(graph, x, scale)
    return graph.add("Relu", graph.add("Conv", x, graph.add("DequantizeLinear", weights, scale)))


def arithmetic(graph: Graph, x: str) -> str:
    return graph.add("Mul", graph.add("Tanh", x), graph.constant(0.5))


def quantized_arithmetic(graph: Graph, x: str) -> str:
    return graph.add("Tanh", quantized(graph, x, graph.constant(0.01)))


def computed_shape(graph: Graph, x: str) -> str:
    return graph.add("Reshape", x, graph.add("Shape", x))


def chain(link: Callable[[Graph, str], str], graph: Graph, nodes: int) -> str:
    x = "x"
    while len(graph.nodes) < nodes:
        x = link(graph, x)
    return x


def fan(graph: Graph, nodes: int, x: str = "x") -> str:
    branches = [graph.add("Mul", x, graph.constant(index)) for index in range(nodes - 1)]
    return graph.add("Concat", *branches, axis=1)


def quantized_fan(graph: Graph, nodes: int) -> str:
    return fan(graph, nodes - 2, quantized(graph, "x", graph.constant(0.01)))


FORMS: dict[str, Callable[[Graph, int], str]] = {
    "residual-convolutions": partial(chain, convolution),
    "quantized-convolutions": partial(chain, quantized_convolution),
    "elementwise-chain": partial(chain, arithmetic),
    "quantized-elementwise-chain": partial(chain, quantized_arithmetic),
    "computed-shapes": partial(chain, computed_shape),
    "branches-into-one-concat": fan,
    "branches-from-one-quantized-value": quantized_fan,
}


def write(form: str, nodes: int, path: Path) -> None:
    graph = Graph()
    output = helper.make_tensor_value_info(FORMS[form](graph, nodes), TensorProto.FLOAT, None)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, CHANNELS, 2, 2])
    whole = helper.make_graph(graph.nodes, form, [x], [output], graph.constants)
    onnx.save(helper.make_model(whole, opset_imports=[helper.make_opsetid("", 21)]), path)


def measure(model: Path, sessions: int, seconds: float) -> list[float]:
    """CPU seconds to load and first run, peak MiB, and runs a second."""
    command = [str(BUILD / "bench" / "bench_sessions"), str(model), str(sessions), str(seconds)]
    return [float(word) for word in subprocess.check_output(command).split()]


def print_growth() -> None:
    print("| Graph |", " | ".join(f"{size:,} nodes" for size in SIZES), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for form in FORMS:
        cells = []
        for size in SIZES:
            model = cached(CACHE / "scaling" / f"{form}.{size}.onnx", partial(write, form, size))
            seconds, mebibytes, _ = min(measure(model, 1, 0) for _ in range(2))
            cells.append(f"{1000 * seconds:,.0f} ms, {mebibytes:.0f} MiB")
        print(f"| {form.replace('-', ' ')} |", " | ".join(cells), "|", flush=True)


def print_throughput(model: Path) -> None:
    turns = [(measure(model, 1, 1)[2], measure(model, 4, 1)[2]) for _ in range(3)]
    one, four = (max(rates) for rates in zip(*turns, strict=True))
    print(f"{model.name}: {one:.0f} runs/s in one session, {four:.0f} in four ({four / one:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="measure these models' throughput")
    models = parser.parse_args().models
    for model in models:
        print_throughput(model)
    if not models:
        print_growth()


if __name__ == "__main__":
    main()
