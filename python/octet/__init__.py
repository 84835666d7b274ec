"""An ONNX inference runtime for CPUs with a built-in int8 quantizer.

octet.quantize("model.onnx", "photos/", "model.int8.onnx")
session = octet.InferenceSession("model.int8.onnx")
[scores] = session.run(None, {"input": octet.preprocess("cat.jpg", session)})
"""

from octet import _native
from octet._errors import (
    CancelledError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    LimitExceededError,
    UnsupportedError,
)
from octet._native import supported_isas
from octet._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    Limits,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from octet._quantize import (
    CalibrationStatistics,
    Comparison,
    QuantizeResult,
    calibrate,
    compare,
    quantize,
)
from octet._session import InferenceSession, ModelMetadata, NodeArg, PaddingInfo, Step
from octet._vision import find_images, load_labels, preprocess, top_classes
from octet.quantization import (
    CalibrationDataReader,
    CalibrationMethod,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

__version__ = _native.version()

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "CalibrationStatistics",
    "CancelledError",
    "Comparison",
    "Error",
    "ExecutionMode",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "LimitExceededError",
    "Limits",
    "ModelMetadata",
    "NodeArg",
    "PaddingInfo",
    "QuantFormat",
    "QuantType",
    "QuantizeResult",
    "RunOptions",
    "SessionOptions",
    "Step",
    "UnsupportedError",
    "calibrate",
    "compare",
    "find_images",
    "get_available_providers",
    "get_device",
    "load_labels",
    "preprocess",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
    "set_default_logger_severity",
    "supported_isas",
    "top_classes",
]
