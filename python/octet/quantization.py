"""The calls of `onnxruntime.quantization`, on octet's quantizer.

An argument that is left out takes octet's default, which is usually the more accurate.
"""

import abc
import warnings
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from octet._errors import UnsupportedError
from octet._quantize import QuantizeResult, quantize
from octet._samples import Model
from octet._session import Feed, FilePath

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "QuantFormat",
    "QuantType",
    "quantize_dynamic",
    "quantize_static",
]


class QuantFormat(Enum):
    QOperator = 0
    QDQ = 1


class QuantType(Enum):
    QInt8 = 0
    QUInt8 = 1
    QInt16 = 3
    QUInt16 = 4


class CalibrationMethod(Enum):
    MinMax = 0
    Entropy = 1
    Percentile = 2


class CalibrationDataReader(abc.ABC):
    @abc.abstractmethod
    def get_next(self) -> Feed | None:
        """The next sample's inputs by name, or None after the last."""

    def __iter__(self) -> "CalibrationDataReader":
        return self

    def __next__(self) -> Feed:
        if not (feed := self.get_next()):
            raise StopIteration
        return feed


# Other operators are only ever quantized next to one of these.
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "GRU", "LSTM")
_ACTIVATION_TYPES = {"QInt8": "int8", "QUInt8": "uint8", "QInt16": "int16", "QUInt16": "uint16"}


# Enumerations are read by name, so that ONNX Runtime's own can be passed too.
def _weights(per_channel: bool | None, reduce_range: bool, kind: Enum | None) -> dict[str, Any]:
    if kind is not None and kind.name not in ("QInt8", "QUInt8"):
        raise UnsupportedError(f"octet cannot write weights as {kind.name}")
    if kind is not None and kind.name == "QUInt8":
        warnings.warn("octet writes weights as symmetric int8, not as QUInt8", stacklevel=3)
    return {"bits": 7 if reduce_range else 8, "per_channel": per_channel is None or per_channel}


def _activations(kind: Enum | None, symmetric: bool) -> dict[str, Any]:
    if kind is not None and kind.name not in _ACTIVATION_TYPES:
        raise UnsupportedError(f"octet cannot write activations as {kind.name}")
    return {"type": _ACTIVATION_TYPES[kind.name] if kind else "uint8", "symmetric": symmetric}


def _profile(base: str, op_types: Sequence[str] | None, **formats: Any) -> dict[str, Any]:
    never = [layer for layer in _LAYERS if op_types and layer not in op_types]
    return {"version": 1, "base": base, "operators": {"never": never}, **formats}


def _warn_unused(extra_options: Mapping[str, Any]) -> None:
    if extra_options:
        warnings.warn(f"octet ignores the extra_options {sorted(extra_options)}", stacklevel=3)


def quantize_static(
    model_input: Model,
    model_output: FilePath,
    calibration_data_reader: CalibrationDataReader,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Sequence[str] | None = None,
    per_channel: bool | None = None,
    reduce_range: bool = False,
    activation_type: QuantType | None = None,
    weight_type: QuantType | None = None,
    nodes_to_quantize: Sequence[str] | None = None,
    nodes_to_exclude: Sequence[str] | None = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod | None = None,
    calibration_providers: Sequence[str] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> QuantizeResult:
    """Weights go to external data when they pass 2 GB, whatever `use_external_data_format` says."""
    extra = dict(extra_options or {})
    is_qdq = quant_format.name == "QDQ"
    profile = _profile(
        "cpu" if is_qdq else "onnxruntime",
        op_types_to_quantize,
        weights=_weights(per_channel, reduce_range, weight_type),
        activations=_activations(activation_type, extra.pop("ActivationSymmetric", False)),
    )
    percentile = extra.pop("CalibPercentile", None)
    if extra.get("WeightSymmetric"):
        del extra["WeightSymmetric"]
    _warn_unused(extra)
    method: Any = calibrate_method.name if calibrate_method else "auto"
    return quantize(
        model_input,
        iter(lambda: calibration_data_reader.get_next() or None, None),
        model_output,
        format="qdq" if is_qdq else "qoperator",
        method=method,
        percentile=percentile,
        profile=profile,
        only_names=nodes_to_quantize or (),
        ignore_names=nodes_to_exclude or (),
    )


def quantize_dynamic(
    model_input: Model,
    model_output: FilePath,
    op_types_to_quantize: Sequence[str] | None = None,
    per_channel: bool | None = None,
    reduce_range: bool = False,
    weight_type: QuantType | None = None,
    nodes_to_quantize: Sequence[str] | None = None,
    nodes_to_exclude: Sequence[str] | None = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
) -> QuantizeResult:
    """Quantizes matrix products, embeddings and recurrent cells, with no calibration.

    As in ONNX Runtime, a tensor has one range. `octet.quantize` gives each token its own.
    """
    _warn_unused(extra_options or {})
    weights = _weights(per_channel, reduce_range, weight_type)
    return quantize(
        model_input,
        None,
        model_output,
        profile=_profile("cpu", op_types_to_quantize, weights=weights, dynamic="tensor"),
        only_names=nodes_to_quantize or (),
        ignore_names=nodes_to_exclude or (),
    )
