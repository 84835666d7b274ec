"""Not ONNX Runtime, but octet under its name. `octet.as_onnxruntime` puts this on the path."""

from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, NoReturn

import octet
from octet import *  # noqa: F403

from . import capi as capi

# Not .dist-info, which is left out of a wheel.
__version__ = PathDistribution(Path(__file__).parent.with_suffix(".egg-info")).version
"""The release of ONNX Runtime whose calls this takes."""
__octet_version__ = octet.__version__

get_all_providers = octet.get_available_providers


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"octet {octet.__version__}, with the Python interface of ONNX Runtime {__version__}"


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """Does nothing: these are CUDA's libraries."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """Does nothing: each session has its own threads."""


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"onnxruntime is octet in this process, and octet has no '{name}'")
