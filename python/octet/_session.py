"""`InferenceSession`, which takes the calls that people make on ONNX Runtime's."""

import copy
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from octet import _native
from octet._arrays import TYPES, Array, to_array, to_tensor
from octet._errors import CancelledError, Error, FileError, InvalidArgumentError
from octet._options import Limits, RunOptions, SessionOptions, get_available_providers

FilePath = str | os.PathLike[str]
Feed = Mapping[str, ArrayLike]
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """A dynamic dimension is its name, or None."""


@dataclass(frozen=True)
class PaddingInfo:
    """What came of `SessionOptions.skip_padding`."""

    skipped: bool
    mask: str
    """If skipped, the input whose zeros mark the padding."""
    reason: str
    """Otherwise, why the model runs as usual."""


@dataclass(frozen=True)
class Step:
    """One step of a plan: a kernel and the ONNX nodes that it stands for."""

    name: str
    provider: str
    kernel: str
    ops: list[str]
    reason: str
    """Why the int8 provider declined, if it did."""
    output_shape: list[int] | None
    multiply_adds: int
    median_ms: float
    depth: int = 0
    """How many If, Loop, Scan and `planned_at_run_time` steps it is inside."""


class ModelMetadata:
    """All but `custom_metadata_map` are read from the model when first asked for."""

    def __init__(
        self, model: Path | bytes, limits: Limits, custom_metadata_map: dict[str, str]
    ) -> None:
        self._model = model
        self._limits = limits
        self.custom_metadata_map = custom_metadata_map

    @cached_property
    def _info(self) -> tuple[str, str, str, str, int]:
        return _native.model_info(self._model, self._limits)

    @property
    def producer_name(self) -> str:
        return self._info[0]

    @property
    def graph_name(self) -> str:
        return self._info[1]

    @property
    def domain(self) -> str:
        return self._info[2]

    @property
    def description(self) -> str:
        return self._info[3]

    @property
    def version(self) -> int:
        return self._info[4]


def _node_args(specs: list[tuple[str, int, list[int], list[str]]]) -> list[NodeArg]:
    return [
        NodeArg(
            name,
            f"tensor({TYPES[number][0] if number in TYPES else 'undefined'})",
            [
                dim if dim >= 0 else symbol or None
                for dim, symbol in zip(dims, symbols, strict=True)
            ],
        )
        for name, number, dims, symbols in specs
    ]


def _version_of(model: Path | bytes) -> tuple[int, int] | None:
    if isinstance(model, bytes) or not model.exists():
        return None
    status = model.stat()
    return status.st_size, status.st_mtime_ns


class InferenceSession:
    """A loaded ONNX model. Many threads may run it at once; it can be pickled, and survives fork.

    session = octet.InferenceSession("model.onnx")
    [logits] = session.run(None, {"input": batch})
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        source = path_or_bytes
        self._model = source if isinstance(source, bytes) else Path(source).absolute()
        self._model_version = _version_of(self._model)
        self._options = copy.copy(sess_options) or SessionOptions()
        self.set_providers(providers)
        self._session = _native.Session.open(self._model, self._options)
        self._input_types = {name: number for name, number, _, _ in self._session.inputs()}
        self._output_names = [name for name, _, _, _ in self._session.outputs()]
        self._profiled_feed: Feed | None = None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all for None. Releases the GIL; Ctrl-C stops it between steps."""
        places = [self._place_of(name) for name in output_names or self._output_names]
        if run_options and run_options.terminate:
            raise CancelledError("the run was cancelled")
        stop = (lambda: run_options.terminate) if run_options else None
        results = self._session.run(self._tensors(input_feed), stop)
        if self._options.enable_profiling:
            self._profiled_feed = dict(input_feed)
        return [to_array(results[place]) for place in places]

    def steps(self, input_feed: Feed) -> list[Step]:
        """The plan for inputs of these shapes. Only a model with steps inside others is run."""
        return self.profile(input_feed, runs=0)

    def profile(
        self, input_feed: Feed, runs: int = 10, trace: FilePath | None = None
    ) -> list[Step]:
        """The plan with each step timed, which `trace` also saves in Chrome's trace format."""
        steps = self._session.profile(self._tensors(input_feed), runs, trace)
        return [Step(*step) for step in steps]

    def padding(self) -> PaddingInfo:
        """Whether padding is skipped and, if not, why."""
        return PaddingInfo(*self._session.padding())

    def binding_ms(self) -> float:
        """The time spent so far on planning for shapes that were new to the session."""
        return self._session.binding_ms()

    def end_profiling(self) -> str:
        """Profiles the latest run's inputs again, and returns the trace's file name."""
        if self._profiled_feed is None:
            return ""
        trace = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self.profile(self._profiled_feed, trace=trace)
        self._profiled_feed = None
        return trace

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: octet treats every initializer as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model, self._options.limits, self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return copy.copy(self._options)

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warns about any provider but the CPU's, and runs on the CPU."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name not in self.get_providers():
                warnings.warn(f"octet has no {name}, and runs on the CPU", stacklevel=3)

    def __reduce__(self) -> tuple[Any, ...]:
        """Carries the model's bytes, so that another machine needs no copy of the file."""
        if isinstance(self._model, bytes):
            return type(self), (self._model, self._options)
        if _version_of(self._model) != self._model_version:
            raise FileError(f"cannot pickle the session: {self._model} has changed or is gone")
        return _unpickle, (type(self), self._model.read_bytes(), self._model, self._options)

    def _place_of(self, name: str) -> int:
        if name not in self._output_names:
            known = ", ".join(f"'{output}'" for output in self._output_names)
            raise InvalidArgumentError(f"the model has no output '{name}'; its outputs are {known}")
        return self._output_names.index(name)

    def _tensors(self, feed: Feed) -> list[tuple[str, _native.Tensor]]:
        types = self._input_types
        return [(name, to_tensor(value, name, types.get(name, 0))) for name, value in feed.items()]


def _unpickle(
    kind: type[InferenceSession], model: bytes, path: Path, options: SessionOptions
) -> InferenceSession:
    try:
        return kind(model, options)
    except Error:
        # External data can only be found from the model's path.
        return kind(path, options)
