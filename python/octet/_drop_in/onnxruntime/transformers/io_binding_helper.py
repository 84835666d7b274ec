"""The names of element types, which Optimum converts with this module."""

import importlib
from typing import Any

from octet._arrays import TYPES, dtype_of, type_name
from octet._errors import InvalidArgumentError

_NUMBERS = {type_name(number): number for number in TYPES}


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _NUMBERS:
            raise InvalidArgumentError(f"octet has no type {ort_type}")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """For a caller that has PyTorch, whose types are named as NumPy's are."""
        _, name = TYPES[TypeHelper.ort_type_to_onnx_type(ort_type)]
        return getattr(importlib.import_module("torch"), name)
