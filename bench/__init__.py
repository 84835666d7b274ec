"""Races octet against ONNX Runtime and OpenVINO; see docs/benchmarks.md."""

import os

# Set before any peer is imported: no usage reports leave the machine.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
