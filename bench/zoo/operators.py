"""Single operators from around a network, at the sizes that vision models give them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.paths import CACHE, cached
from bench.zoo.samples import Array, Feeds, noise


@dataclass(frozen=True)
class Operator:
    name: str
    op_type: str
    inputs: Callable[[], Sequence[Array | None]]  # None for one that is left out.
    attributes: Mapping[str, object] = field(default_factory=dict)
    fed: int = 1  # The first inputs are fed, and the others stored.
    outputs: int = 1

    def feeds(self) -> Feeds:
        return dict(list(self._named().items())[: self.fed])

    def file(self) -> Path:
        path = CACHE / "bench" / f"operator-{self.name}.onnx"
        return cached(path, lambda scratch: onnx.save(self._model(), scratch))

    def _named(self) -> Feeds:
        return {f"x{i}": array for i, array in enumerate(self.inputs()) if array is not None}

    def _model(self) -> onnx.ModelProto:
        named, feeds = self._named(), self.feeds()
        names = [f"x{i}" if f"x{i}" in named else "" for i in range(len(self.inputs()))]
        results = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.op_type, names, results)
        node.attribute.extend(helper.make_attribute(*item) for item in self.attributes.items())
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        stored = [
            numpy_helper.from_array(x, name) for name, x in named.items() if name not in feeds
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph([node], self.name, inputs, outputs, stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def _floats(*shape: int) -> Array:
    return noise(shape, seed=len(shape))


def _bytes(*shape: int) -> Array:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _integers(*values: int) -> Array:
    return np.array(values, np.int64)


def _boxes(count: int, size: float) -> Array:
    random = np.random.default_rng(0)
    corners = random.uniform(0, 0.7 * size, (count, 2))
    return np.hstack([corners, corners + random.uniform(8, 0.3 * size, (count, 2))], dtype="f4")


def _flow(size: int) -> Array:
    """A grid that moves every pixel by a few."""
    steps = np.linspace(-1, 1, size, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps), -1)[None] + _floats(1, size, size, 2) * (4 / size)


def _resize(name: str, mode: str, image: Callable[[], Array], *sizes: int) -> Operator:
    return Operator(
        name, "Resize", lambda: [image(), None, None, _integers(*sizes)], {"mode": mode}
    )


def _conv(
    name: str, op_type: str, x: tuple[int, ...], filters: tuple[int, ...], **attributes: object
) -> Operator:
    return Operator(name, op_type, lambda: [noise(x, 0), noise(filters, 1) / 32], attributes)


OPERATORS = [
    _resize("resize-uint8-nhwc", "linear", lambda: _bytes(1, 1080, 1920, 3), 1, 360, 640, 3),
    _resize("resize-uint8-nchw", "linear", lambda: _bytes(1, 3, 480, 640), 1, 3, 224, 224),
    _resize("resize-uint8-mask", "nearest", lambda: _bytes(1, 1, 160, 160), 1, 1, 480, 640),
    _resize("resize-scores", "linear", lambda: _floats(1, 21, 32, 32), 1, 21, 512, 512),
    _resize("resize-features", "nearest", lambda: _floats(1, 128, 40, 40), 1, 128, 80, 80),
    Operator("cast-uint8", "Cast", lambda: [_bytes(1, 3, 640, 640)], {"to": TensorProto.FLOAT}),
    Operator(
        "transpose-image", "Transpose", lambda: [_floats(1, 640, 640, 3)], {"perm": [0, 3, 1, 2]}
    ),
    Operator("transpose-head", "Transpose", lambda: [_floats(1, 84, 8400)], {"perm": [0, 2, 1]}),
    Operator("argmax-pixels", "ArgMax", lambda: [_floats(1, 21, 512, 512)], {"axis": 1}),
    Operator("argmax-anchors", "ArgMax", lambda: [_floats(1, 8400, 80)], {"axis": 2}),
    Operator("argmax-tokens", "ArgMax", lambda: [_floats(1, 40, 6625)], {"axis": 2}),
    Operator("topk-queries", "TopK", lambda: [_floats(1, 24000), _integers(300)], outputs=2),
    Operator("topk-proposals", "TopK", lambda: [_floats(1, 120000), _integers(1000)], outputs=2),
    Operator("topk-classes", "TopK", lambda: [_floats(32, 1000), _integers(5)], outputs=2),
    Operator("grid-flow", "GridSample", lambda: [_floats(1, 3, 256, 256), _flow(256)], fed=2),
    Operator("grid-features", "GridSample", lambda: [_floats(1, 64, 64, 64), _flow(64)], fed=2),
    Operator(
        "grid-attention",
        "GridSample",
        lambda: [_floats(8, 32, 80, 80), _floats(8, 300, 4, 2) / 2],
        fed=2,
    ),
    Operator(
        "roi-align",
        "RoiAlign",
        lambda: [_floats(1, 256, 20, 20), _boxes(150, 320), np.zeros(150, np.int64)],
        {"output_height": 7, "output_width": 7, "sampling_ratio": 2, "spatial_scale": 1 / 16},
        fed=3,
    ),
    Operator(
        "suppression",
        "NonMaxSuppression",
        lambda: [
            _boxes(3000, 320)[None],
            _floats(1, 1, 3000),
            _integers(300),
            np.array([0.5], "f4"),
        ],
        fed=2,
    ),
    _conv(
        "conv-dilated",
        "Conv",
        (1, 256, 32, 32),
        (256, 256, 3, 3),
        dilations=[12, 12],
        pads=[12] * 4,
    ),
    _conv("conv-transposed", "ConvTranspose", (1, 128, 64, 64), (128, 64, 2, 2), strides=[2, 2]),
    _conv("conv-waveform", "Conv", (1, 1, 16000), (80, 1, 251)),
]
