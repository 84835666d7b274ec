"""The exceptions that octet raises."""


class Error(RuntimeError):
    """Any failure in octet. The message names the file, node or input at fault."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class InvalidModelError(Error):
    """The model breaks the ONNX specification."""


class UnsupportedError(Error):
    """The model is valid, but uses something that octet lacks."""


class InvalidArgumentError(Error, ValueError):
    """A tensor, option, image or other input is wrong."""


class LimitExceededError(Error):
    """The work would pass a documented limit."""


class CancelledError(Error):
    """`RunOptions.terminate` was set."""


# In the order of the C++ enumeration ErrorCode.
BY_CODE = (
    FileError,
    InvalidModelError,
    UnsupportedError,
    InvalidArgumentError,
    LimitExceededError,
    CancelledError,
)
