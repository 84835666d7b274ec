"""Letterboxing a camera's frame, against OpenCV and Pillow, on one thread."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_int32, c_int64, c_size_t, c_ssize_t, c_void_p
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from onnx import helper
from PIL import Image

from bench.c_session import Library
from bench.run import Run, figure
from bench.zoo.samples import Array

HEIGHT, WIDTH = 1080, 1920
SIDE, FILL = 640, 114
KEPT = SIDE * HEIGHT // WIDTH
MARGIN = (SIDE - KEPT) // 2
CALLS_A_TURN = 10


@dataclass(frozen=True)
class Source:
    name: str
    code: int  # Its octet_pixel_format.
    shape: tuple[int, ...]


RGB = Source("RGB", 0, (HEIGHT, WIDTH, 3))
SOURCES = [
    RGB,
    Source("BGR", 1, (HEIGHT, WIDTH, 3)),
    Source("BGRA", 3, (HEIGHT, WIDTH, 4)),
    Source("NV12", 5, (HEIGHT * 3 // 2, WIDTH)),
]
INPUTS: dict[str, Array] = {
    "uint8 NHWC": np.empty((1, SIDE, SIDE, 3), np.uint8),
    "float32 NCHW": np.empty((1, 3, SIDE, SIDE), np.float32),
}


class _Frame(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("height", "width", "format")),
        ("stride", c_ssize_t),
        ("chroma", c_void_p),
        ("chroma_stride", c_ssize_t),
    )


class Letterbox:
    """octet's recipe for an input like `result`. It lasts as long as the process."""

    def __init__(self, library: Library, result: Array, filter_name: str):
        self._library, self._result = library, result
        self._type = helper.np_dtype_to_tensor_dtype(result.dtype)
        x, y = (helper.make_tensor_value_info(name, self._type, result.shape) for name in "xy")
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "input", [x], [y])
        file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        model = file.SerializeToString()
        session = library.create("octet_session_from_memory", model, c_size_t(len(model)), None)
        steps = f'"resize": {SIDE}, "resize_mode": "fit", "filter": "{filter_name}", "fill": {FILL}'
        recipe = f'{{"version": 1, {steps}, "mean": 0, "std": 1}}'
        self._recipe = library.create("octet_recipe_create", session, recipe.encode())
        library.octet_session_free(session)

    def __call__(self, source: Source, pixels: Array, into: c_void_p | None = None) -> None:
        """Without `into`, allocates the input and frees it, as the peers do."""
        frame, tensor = _Frame(pixels.ctypes.data, HEIGHT, WIDTH, source.code), into or c_void_p()
        arguments = (self._recipe, byref(frame), c_size_t(1), None, byref(tensor))
        self._library.call("octet_tensor_from_frames", *arguments)
        self._library.octet_tensor_free(tensor)

    def result(self, source: Source, pixels: Array) -> Array:
        dims, data = (c_int64 * 4)(*self._result.shape), c_void_p(self._result.ctypes.data)
        self(source, pixels, self._library.create("octet_tensor_create", self._type, dims, 4, data))
        return self._result


def as_input(image: Array, like: Array) -> Array:
    if like.dtype == np.uint8:
        return image[None]
    planes: Array = np.ascontiguousarray(image.transpose(2, 0, 1)[None]) / np.float32(255)
    return planes


def in_opencv(source: Source, pixels: Array, like: Array) -> Array:
    """Converts colours where that costs least: after the resize, if the format allows."""
    import cv2

    cv2.setNumThreads(1)
    if source.name == "NV12":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_NV12)
    small = cv2.resize(pixels, (SIDE, KEPT))
    if source.name.startswith("BGR"):
        small = cv2.cvtColor(small, getattr(cv2, f"COLOR_{source.name}2RGB"))
    boxed = cv2.copyMakeBorder(small, MARGIN, MARGIN, 0, 0, cv2.BORDER_CONSTANT, value=[FILL] * 3)
    return as_input(boxed, like)


def in_pillow(_source: Source, pixels: Array, like: Array) -> Array:
    boxed = Image.new("RGB", (SIDE, SIDE), (FILL,) * 3)
    small = Image.fromarray(pixels).resize((SIDE, KEPT), Image.Resampling.BILINEAR)
    boxed.paste(small, (0, MARGIN))
    return as_input(np.asarray(boxed), like)


def median_times(entrants: Mapping[str, Callable[[], Any]], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _, (name, call), _ in product(range(turns), entrants.items(), range(CALLS_A_TURN)):
        start = time.perf_counter()
        call()
        times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def races() -> Iterator[tuple[Source, str, str, Callable[[Source, Array, Array], Array]]]:
    yield from ((source, "opencv", "OpenCV", in_opencv) for source in SOURCES)
    yield RGB, "bilinear", "Pillow", in_pillow


def frames(run: Run) -> None:
    """letterboxing a 1080p frame to 640, against OpenCV and Pillow"""
    library = Library(str(run.library))
    for (source, filter_name, peer, in_peer), (kind, like) in product(races(), INPUTS.items()):
        pixels = np.random.default_rng(0).integers(0, 256, source.shape, np.uint8)
        ours = Letterbox(library, like, filter_name)
        theirs = partial(in_peer, source, pixels, like)
        if not np.array_equal(ours.result(source, pixels), theirs()):
            run.table.note(f"{source.name} to {kind}: octet's values are not {peer}'s.")
            run.table.octet_failed = True
        times = median_times({"octet": partial(ours, source, pixels), peer: theirs}, run.pace.turns)
        run.table.add(
            {
                "Frame and input": f"{source.name} to {kind}",
                "Filter and peer": peer,
                "octet, ms": figure(times["octet"]),
                "Peer, ms": figure(times[peer]),
                "Peer / octet": f"{times[peer] / times['octet']:.2f}",
            }
        )
