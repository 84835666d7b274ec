"""Frames from cameras and video decoders, as a model's input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from octet._arrays import Array, to_array
from octet._errors import InvalidArgumentError
from octet._session import InferenceSession
from octet._vision import Config, make_recipe

# Each format's bytes a pixel, in the order of the C++ PixelFormat.
_FORMATS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "gray": 1, "nv12": 1, "nv12_bt709": 1}


class Placement(NamedTuple):
    """Where a frame lies in the input: `input = frame * scale + offset`, in pixels."""

    scale_x: float
    scale_y: float
    offset_x: float
    offset_y: float

    def to_frame(self, points: ArrayLike) -> Array:
        """The input's points, or boxes as corners, in the frame. The last axis is x, y, x, y..."""
        array = np.asarray(points, np.float64)
        if array.ndim == 0 or array.shape[-1] % 2:
            raise InvalidArgumentError(f"expected pairs of x and y, but the shape is {array.shape}")
        pairs = array.shape[-1] // 2
        moved = array - [self.offset_x, self.offset_y] * pairs
        mapped: Array = moved / ([self.scale_x, self.scale_y] * pairs)
        return mapped


def _split(frames: Array | Sequence[Array], depth: int) -> list[Array]:
    if isinstance(frames, list | tuple):
        return [np.asarray(frame) for frame in frames]
    array = np.asarray(frames)
    is_batch = array.ndim == 4 or (depth == 1 and array.ndim == 3 and array.shape[2] > 4)
    return list(array) if is_batch else [array]


def _as_rows(frame: Array, format: str) -> Array:
    """The frame as rows x columns x bytes. It is copied only if a row's bytes lie apart."""
    depth = _FORMATS[format]
    rows = frame[..., None] if frame.ndim == 2 else frame
    is_nv12 = format.startswith("nv12")
    if (
        rows.dtype != np.uint8
        or rows.ndim != 3
        or rows.shape[2] != depth
        or (is_nv12 and len(rows) % 3)
    ):
        shape = "height * 3 / 2, width" if is_nv12 else f"height, width, {depth}"
        raise InvalidArgumentError(
            f"a {format} frame is uint8 of shape ({shape}), not {frame.dtype} of {frame.shape}"
        )
    if rows.size and rows[0].flags.c_contiguous and abs(rows.strides[0]) >= rows[0].size:
        return rows
    return np.ascontiguousarray(rows)


def preprocess_frames(
    frames: Array | Sequence[Array],
    session: InferenceSession | None = None,
    *,
    format: str = "rgb",
    config: Config | None = None,
    **fields: Any,
) -> tuple[Array, list[Placement]]:
    """One input that holds the frames as a batch, and where each lies in it.

    `frames` is a uint8 array, or a list or a stack of them. `format` is rgb, bgr (OpenCV's), rgba,
    bgra, gray, nv12 or nv12_bt709; NV12 has the shape (height * 3 / 2, width). The other arguments
    are those of `preprocess`.
    """
    format = format.lower().replace("grey", "gray")
    if format not in _FORMATS:
        raise InvalidArgumentError(f"the format must be one of {list(_FORMATS)}, not '{format}'")
    rows = [_as_rows(frame, format) for frame in _split(frames, _FORMATS[format])]
    recipe = make_recipe(session, config, fields)
    tensor, placements = recipe.from_frames(rows, list(_FORMATS).index(format))
    return to_array(tensor), [Placement(*placement) for placement in placements]
