"""Single quantized matrix products, from bytes to bytes."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.paths import CACHE, cached
from bench.zoo.samples import Array, Feeds


@dataclass(frozen=True)
class MatMul:
    """u8 times s8 as a QDQ group. A constant B has a scale for each column."""

    rows: int
    depth: int
    columns: int
    variable_b: bool = False
    batch: tuple[int, ...] = ()
    extreme: bool = False  # 255 times 127 throughout: two such products overflow 16 bits.

    @property
    def name(self) -> str:
        sizes = "x".join(map(str, (*self.batch, self.rows, self.depth, self.columns)))
        return (
            f"{sizes}-{'variable' if self.variable_b else 'constant'}" + "-extreme" * self.extreme
        )

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.batch) * self.rows * self.depth * self.columns

    def feeds(self) -> Feeds:
        a = self._integers((*self.batch, self.rows, self.depth), 0, 255).astype(np.uint8)
        return {"a": a, "b": self._b()} if self.variable_b else {"a": a}

    def file(self) -> Path:
        path = CACHE / "bench" / f"matmul-{self.name}.onnx"
        return cached(path, lambda scratch: onnx.save(self._model(), scratch))

    def _integers(self, shape: tuple[int, ...], low: int, high: int) -> Array:
        random = np.random.default_rng(high)
        return random.integers(high if self.extreme else low, high, shape, endpoint=True)

    def _b(self) -> Array:
        batch = self.batch if self.variable_b else ()
        return self._integers((*batch, self.depth, self.columns), -127, 127).astype(np.int8)

    def _model(self) -> onnx.ModelProto:
        # Either way the outputs fill much of a byte's range without leaving it.
        y_scale = self.depth / 100 if self.extreme else math.sqrt(self.depth) / 100
        b_parameters = () if self.variable_b else (self.columns,)
        constants: dict[str, Array] = {
            "a_scale": np.array(1 / 127, np.float32),
            "a_zero": np.array(128, np.uint8),
            "b_scale": np.full(b_parameters, 1 / 127, np.float32),
            "b_zero": np.zeros(b_parameters, np.int8),
            "y_scale": np.array(y_scale, np.float32),
            "y_zero": np.array(128, np.uint8),
        }
        if not self.variable_b:
            constants["b"] = self._b()
        nodes = [
            helper.make_node("DequantizeLinear", ["a", "a_scale", "a_zero"], ["a_real"]),
            helper.make_node("DequantizeLinear", ["b", "b_scale", "b_zero"], ["b_real"]),
            helper.make_node("MatMul", ["a_real", "b_real"], ["y_real"]),
            helper.make_node("QuantizeLinear", ["y_real", "y_scale", "y_zero"], ["y"]),
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds().items()
        ]
        y_shape = (*self.batch, self.rows, self.columns)
        y = helper.make_tensor_value_info("y", TensorProto.UINT8, y_shape)
        initializers = [numpy_helper.from_array(x, name) for name, x in constants.items()]
        graph = helper.make_graph(nodes, self.name, inputs, [y], initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
