"""Races octet against ONNX Runtime and OpenVINO; see docs/performance.md."""
