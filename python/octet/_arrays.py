"""NumPy arrays to and from octet's tensors, sharing memory wherever the layout allows."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from octet._errors import InvalidArgumentError
from octet._native import Tensor

Array = NDArray[Any]

# By ONNX's type number: ONNX's name and NumPy's. A 4-bit element takes a whole byte.
TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    21: ("uint4", "uint8"),
    22: ("int4", "int8"),
}
_NUMBERS = {name: number for number, (_, name) in reversed(TYPES.items())}


@functools.cache
def dtype_of(number: int) -> np.dtype[Any]:
    name = TYPES[number][1]
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def type_name(number: int) -> str:
    """Such as "tensor(float)"."""
    return f"tensor({TYPES[number][0] if number in TYPES else 'undefined'})"


@functools.lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes longer over a type's name than octet over a small model."""
    return dtype.name


def to_tensor(value: ArrayLike, name: str, declared: int = 0) -> Tensor:
    """Python's own lists and numbers take the `declared` type; arrays keep theirs."""
    is_untyped = declared in TYPES and not hasattr(value, "dtype")
    array = np.asarray(value, dtype_of(declared) if is_untyped else None)
    kind = _name_of(array.dtype)
    if kind in ("int4", "uint4"):
        array = array.astype(kind.replace("4", "8"))
        kind = array.dtype.name
    if kind not in _NUMBERS:
        raise InvalidArgumentError(f"'{name}' has the type {array.dtype}, which octet cannot take")
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    is_declared = declared in TYPES and TYPES[declared][1] == kind
    return Tensor.view(declared if is_declared else _NUMBERS[kind], array)


def to_array(tensor: Tensor) -> Array:
    return np.ndarray(tensor.shape, dtype_of(tensor.type), tensor.memory())
