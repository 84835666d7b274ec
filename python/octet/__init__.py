"""An ONNX inference runtime for CPUs with a built-in int8 quantizer.

octet.quantize("model.onnx", "photos/", "model.int8.onnx")
session = octet.InferenceSession("model.int8.onnx")
[scores] = session.run(None, {"input": octet.preprocess("cat.jpg", session)})
"""

from octet import _native
from octet._binding import IOBinding, OrtValue
from octet._errors import (
    CancelledError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    LimitExceededError,
    UnsupportedError,
)
from octet._frames import Placement, preprocess_frames
from octet._native import supported_isas
from octet._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    Limits,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from octet._quantize import (
    CalibrationStatistics,
    Comparison,
    OutputComparison,
    OutputFigures,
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
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "LimitExceededError",
    "Limits",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutputComparison",
    "OutputFigures",
    "PaddingInfo",
    "Placement",
    "QuantFormat",
    "QuantType",
    "QuantizeResult",
    "RunOptions",
    "SessionOptions",
    "Step",
    "UnsupportedError",
    "calibrate",
    "compare",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "find_images",
    "get_available_providers",
    "get_device",
    "load_labels",
    "preprocess",
    "preprocess_frames",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "supported_isas",
    "top_classes",
]
