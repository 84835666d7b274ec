"""octet's names, and its exceptions under ONNX Runtime's."""

import octet
from octet import *  # noqa: F403

InvalidArgument = octet.InvalidArgumentError
NoSuchFile = octet.FileError
InvalidGraph = InvalidProtobuf = octet.InvalidModelError
NotImplemented = octet.UnsupportedError
# ONNX Runtime raises these two for failures of every kind.
Fail = RuntimeException = octet.Error


class _NeverRaisedError(octet.Error):
    """For failures that octet cannot have."""


EngineError = EPFail = ModelLoaded = NoModel = NotFound = _NeverRaisedError
DeviceReset = ModelLoadCanceled = ModelRequiresCompilation = _NeverRaisedError
