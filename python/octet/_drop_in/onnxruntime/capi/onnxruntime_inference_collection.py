"""Where ONNX Runtime defines its session."""

from octet import InferenceSession, IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
