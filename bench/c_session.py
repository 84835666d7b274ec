"""A session on any build's shared library, through the C API, with no binding to compile."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from bench.zoo.samples import Array

DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype(np.float32), 7: np.dtype(np.int64)}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_TYPE_AND_SHAPE = (("type", c_int32), ("rank", c_int32), ("dims", POINTER(c_int64)))


class _Spec(ctypes.Structure):
    _fields_ = (("name", c_char_p), *_TYPE_AND_SHAPE)


class _Array(ctypes.Structure):
    _fields_ = (("data", c_void_p), *_TYPE_AND_SHAPE, ("size", c_size_t))


class Library(ctypes.CDLL):
    def call(self, function: str, *arguments: object) -> None:
        """Calls a function that returns a status, and raises its error."""
        if getattr(self, function)(*arguments):
            self.octet_last_error.restype = c_char_p
            raise RuntimeError(self.octet_last_error().decode())

    def create(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, *arguments, byref(handle))
        return handle


class Tensor:
    """Owns a handle. It can be fed as it is, and NumPy reads it in place."""

    def __init__(self, library: Library, handle: c_void_p):
        self._library, self.handle = library, handle

    def __del__(self) -> None:
        self._library.octet_tensor_free(self.handle)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        array = _Array()
        self._library.call("octet_tensor_array", self.handle, byref(array))
        shape, dtype = tuple(array.dims[: array.rank]), DTYPES[array.type]
        return {"version": 3, "shape": shape, "typestr": dtype.str, "data": (array.data, True)}


class Session:
    """It lasts as long as the process."""

    def __init__(self, library: Library, model: str, threads: int, skip_padding: bool):
        self._library = library
        options = library.create("octet_options_create")
        library.call("octet_options_set_threads", options, threads)
        if skip_padding:
            library.call("octet_options_set_skip_padding", options, 1)
        self._handle = library.create("octet_session_from_file", model.encode(), options)
        library.octet_options_free(options)
        self._inputs, self._outputs = self._names("input"), self._names("output")

    def run(self, feeds: Mapping[str, Array | Tensor]) -> dict[str, Tensor]:
        tensors = [self._view(feeds[name]) for name in self._inputs]
        inputs = (c_void_p * len(tensors))(*(tensor.handle for tensor in tensors))
        outputs = (c_void_p * len(self._outputs))()
        arguments = (inputs, c_size_t(len(inputs)), outputs, c_size_t(len(outputs)))
        self._library.call("octet_session_run", self._handle, *arguments)
        handles = zip(self._outputs, outputs, strict=True)
        return {name: Tensor(self._library, c_void_p(handle)) for name, handle in handles}

    def _names(self, side: str) -> list[str]:
        count = getattr(self._library, f"octet_session_{side}_count")(self._handle)
        specs = [_Spec() for _ in range(count)]
        for index, spec in enumerate(specs):
            self._library.call(f"octet_session_{side}", self._handle, c_size_t(index), byref(spec))
        return [spec.name.decode() for spec in specs]

    def _view(self, value: Array | Tensor) -> Tensor:
        if isinstance(value, Tensor):
            return value
        dims = (c_int64 * value.ndim)(*value.shape)
        arguments = (TYPE_CODES[value.dtype], dims, value.ndim, c_void_p(value.ctypes.data))
        return Tensor(self._library, self._library.create("octet_tensor_create", *arguments))
