"""Options for sessions and runs, under ONNX Runtime's names."""

from dataclasses import dataclass, field
from enum import IntEnum

from octet._errors import InvalidArgumentError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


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
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """`octet.skip_padding`, "0" or "1", sets `skip_padding`. No other key has an effect."""
        if key == "octet.skip_padding":
            if value not in ("0", "1"):
                raise InvalidArgumentError(f'{key} must be "0" or "1", not {value!r}')
            self.skip_padding = value == "1"
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._config[key]


@dataclass(slots=True, kw_only=True)
class RunOptions:
    terminate: bool = False
    """Set it from another thread, and the runs that were given this raise `CancelledError`."""

    # Accepted, and do nothing.
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Does nothing: octet never logs."""
