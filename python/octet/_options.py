"""Options for sessions and runs, under ONNX Runtime's names."""

import contextlib
import copy
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, NoReturn

from octet._errors import InvalidArgumentError, UnsupportedError

_SKIP_PADDING = "octet.skip_padding"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a model may ask for. None takes the default in docs/reliability.md."""

    max_memory: int | None = None
    """Bytes for a session's weights and all its runs in progress."""
    max_nesting: int | None = None
    """Subgraphs and function calls inside one another."""
    max_loop_iterations: int | None = None
    """Of all the Loop and Scan nodes of one run together."""


DEFAULT_LIMITS = Limits()


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """Threads for one run. 0 takes every CPU that the process may use."""
    isa: str | None = None
    """One of `supported_isas()`; by default the best."""
    optimize: bool = True
    """False runs the graph as written, node by node, on the slow reference kernels."""
    limits: Limits = DEFAULT_LIMITS
    skip_padding: bool = False
    """An encoder computes only the tokens that its mask keeps; see `InferenceSession.padding`."""
    enable_profiling: bool = False
    """Lets `InferenceSession.end_profiling` write a trace."""
    profile_file_prefix: str = "octet_profile"

    # These tune ONNX Runtime without changing its answers. They are accepted, and do nothing.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    """No such file is written, and a warning says so."""
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """`octet.skip_padding`, "0" or "1", sets `skip_padding`. No other key has an effect."""
        if key == _SKIP_PADDING:
            if value not in ("0", "1"):
                raise InvalidArgumentError(f'{key} must be "0" or "1", not {value!r}')
            self.skip_padding = value == "1"
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The dimensions of this name are declared to have this size, and no other is taken."""
        if size < 0:
            raise InvalidArgumentError(f"the dimension '{name}' cannot have the size {size}")
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        raise UnsupportedError("octet fixes a dimension only by its name, not by its denotation")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise UnsupportedError("octet cannot replace a model's initializers")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        raise UnsupportedError("octet cannot replace a model's initializers")

    def register_custom_ops_library(self, library: str) -> NoReturn:
        raise UnsupportedError(f"octet cannot load the custom operators of {library}")


class _MissingEntryError(InvalidArgumentError, KeyError):
    """ONNX Runtime raises a RuntimeError, and a mapping a KeyError."""


def _entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise _MissingEntryError(f"there is no config entry '{key}'")
    return config[key]


def copy_options(given: Any) -> SessionOptions:
    """A copy of octet's options, or of what Python can read of ONNX Runtime's own."""
    options = SessionOptions()
    if given is None:
        return options
    if not hasattr(given, "intra_op_num_threads"):
        raise InvalidArgumentError(f"sess_options must be SessionOptions, not {given!r}")
    for name in (each.name for each in fields(options)):
        if hasattr(given, name):
            setattr(options, name, copy.copy(getattr(given, name)))
    if not isinstance(given, SessionOptions):
        options.graph_optimization_level = GraphOptimizationLevel(
            int(given.graph_optimization_level)
        )
        options.execution_mode = ExecutionMode(int(given.execution_mode))
        options.execution_order = ExecutionOrder(int(given.execution_order))
        skip_padding = "0"
        with contextlib.suppress(RuntimeError):
            skip_padding = given.get_session_config_entry(_SKIP_PADDING)
        options.add_session_config_entry(_SKIP_PADDING, skip_padding)
    return options


@dataclass(slots=True, kw_only=True)
class RunOptions:
    terminate: bool = False
    """Set it from another thread, and the runs that were given this raise `CancelledError`."""

    # Accepted, and do nothing.
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """No key has an effect."""
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._config, key)


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Does nothing: octet never logs."""


def set_default_logger_verbosity(level: int) -> None:
    """Does nothing: octet never logs."""


def disable_telemetry_events() -> None:
    """Does nothing: octet has no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing: octet has no telemetry."""


def set_seed(seed: int) -> NoReturn:
    raise UnsupportedError("octet has no global seed: give the model's random nodes a `seed`")
