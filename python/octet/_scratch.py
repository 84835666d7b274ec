"""Files for the native calls that take only a path."""

import tempfile
from contextlib import ExitStack
from pathlib import Path


def nameless_file(contents: bytes, scratch: ExitStack) -> Path:
    """It is in no folder, so it goes when `scratch` is closed or the process ends, however."""
    file = scratch.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(contents)
    file.flush()
    return Path(f"/proc/self/fd/{file.fileno()}")
