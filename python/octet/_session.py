"""`InferenceSession`, which takes the calls that people make on ONNX Runtime's."""

import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from octet import _native
from octet._arrays import Array, to_array, to_tensor, type_name
from octet._binding import IOBinding, OrtValue
from octet._errors import CancelledError, Error, FileError, InvalidArgumentError
from octet._options import Limits, RunOptions, SessionOptions, copy_options, get_available_providers

FilePath = str | os.PathLike[str]
Feed = Mapping[str, ArrayLike]
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
_Feeds = list[tuple[str, _native.Tensor]]
_PROFILED_RUNS = 10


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

    @functools.cached_property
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


def _node_args(
    specs: list[tuple[str, int, list[int], list[str]]], sizes: Mapping[str, int]
) -> list[NodeArg]:
    return [
        NodeArg(
            name,
            type_name(number),
            [
                dim if dim >= 0 else sizes.get(symbol, symbol or None)
                for dim, symbol in zip(dims, symbols, strict=True)
            ],
        )
        for name, number, dims, symbols in specs
    ]


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """For `run_async`. A forked child has none of its parent's threads, and so makes its own."""
    return ThreadPoolExecutor(thread_name_prefix="octet")


def _version_of(model: Path | bytes) -> tuple[int, int] | None:
    if isinstance(model, bytes) or not model.exists():
        return None
    status = model.stat()
    return status.st_size, status.st_mtime_ns


def _warn_of_missing(providers: Providers | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name not in get_available_providers():
            warnings.warn(f"octet has no {name}, and runs on the CPU", stacklevel=3)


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
        # Libraries read these, though they are private in ONNX Runtime too.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._providers = get_available_providers()
        self._provider_options: dict[str, dict[str, str]] = {name: {} for name in self._providers}

        self._options = copy_options(sess_options)
        if self._options.optimized_model_filepath:
            warnings.warn("octet writes nothing to optimized_model_filepath", stacklevel=2)
        _warn_of_missing(providers)
        self._open(
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        )

    def _open(self, model: Path | bytes) -> None:
        self._model = model
        self._model_version = _version_of(model)
        self._session = _native.Session.open(model, self._options)
        inputs, outputs = self._session.inputs(), self._session.outputs()
        self._input_types = {name: number for name, number, _, _ in inputs}
        self._output_places = {name: place for place, (name, *_) in enumerate(outputs)}
        self._fixed_axes = [
            (name, axis, symbol)
            for name, _, _, symbols in inputs
            for axis, symbol in enumerate(symbols)
            if symbol in self._options._dimensions
        ]
        self._profiled_feeds: _Feeds | None = None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all for None. Releases the GIL; Ctrl-C stops it between steps."""
        results = self._run(output_names, self._tensors(input_feed), run_options, {})
        return [to_array(result) for result in results]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self._run(output_names, self._tensors(input_dict_ort_values), run_options, {})
        return [OrtValue(result) for result in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread then calls `callback(outputs, user_data, error)`.

        `error` is empty, or else `outputs` is. Leave the input arrays alone until then.
        """
        names, feeds = list(output_names or ()), self._tensors(input_feed)

        def work() -> None:
            try:
                results = self._run(names, feeds, run_options, {})
                outputs, message = [to_array(result) for result in results], ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                sys.excepthook(*sys.exc_info())  # The pool would hide it.

        _workers(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs, and leaves the results in the bound outputs."""
        iobinding._run(self, run_options)

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: _Feeds,
        options: RunOptions | None,
        offered: Mapping[str, _native.Tensor],
    ) -> list[_native.Tensor]:
        """An output is written to the tensor that is `offered` for it, where that can be done."""
        places = [self._place_of(name) for name in names or ()]
        if options and options.terminate:
            raise CancelledError("the run was cancelled")
        if self._fixed_axes:
            self._check_fixed_axes(dict(feeds))
        stop = (lambda: options.terminate) if options else None
        by_place = {self._place_of(name): tensor for name, tensor in offered.items()}
        results = self._session.run(feeds, stop, by_place)
        if self._options.enable_profiling:
            self._profiled_feeds = feeds
        return [results[place] for place in places] if places else results

    def _check_fixed_axes(self, feeds: Mapping[str, _native.Tensor]) -> None:
        for name, axis, symbol in self._fixed_axes:
            shape = feeds[name].shape if name in feeds else []
            size = self._options._dimensions[symbol]
            if axis < len(shape) and shape[axis] != size:
                raise InvalidArgumentError(
                    f"input '{name}' has shape {shape}, but its '{symbol}' was fixed at {size}"
                )

    def steps(self, input_feed: Feed) -> list[Step]:
        """The plan for inputs of these shapes. Only a model with steps inside others is run."""
        return self.profile(input_feed, runs=0)

    def profile(
        self, input_feed: Feed, runs: int = _PROFILED_RUNS, trace: FilePath | None = None
    ) -> list[Step]:
        """The plan with each step timed, which `trace` also saves in Chrome's trace format.

        Ctrl-C stops it between runs.
        """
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
        if self._profiled_feeds is None:
            return ""
        trace = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._session.profile(self._profiled_feeds, _PROFILED_RUNS, trace)
        self._profiled_feeds = None
        return trace

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs(), self._options._dimensions)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs(), self._options._dimensions)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: octet treats every initializer as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model, self._options.limits, self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return copy_options(self._options)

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
        _warn_of_missing(providers)

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back on."""

    def __getstate__(self) -> dict[str, Any]:
        """Carries the model's bytes, so that another machine needs no copy of the file."""
        state = self.__dict__ | {"_session": None, "_profiled_feeds": None}
        if isinstance(self._model, Path):
            if _version_of(self._model) != self._model_version:
                raise FileError(f"cannot pickle the session: {self._model} has changed or is gone")
            state["_session"] = self._model.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        try:
            self._open(state["_session"] or state["_model"])
        except Error:
            # External data can only be found from the model's path.
            self._open(state["_model"])

    def _place_of(self, name: str) -> int:
        if name not in self._output_places:
            known = ", ".join(f"'{output}'" for output in self._output_places)
            raise InvalidArgumentError(f"the model has no output '{name}'; its outputs are {known}")
        return self._output_places[name]

    def _tensors(self, feed: Feed) -> _Feeds:
        return [(name, self._tensor(name, value)) for name, value in feed.items()]

    def _tensor(self, name: str, value: ArrayLike) -> _native.Tensor:
        if isinstance(value, OrtValue):
            return value._tensor
        return to_tensor(value, name, self._input_types.get(name, 0))


def _unpickle(
    kind: type[InferenceSession], model: bytes, path: Path, options: SessionOptions
) -> InferenceSession:
    """Pickles from earlier versions name this function."""
    try:
        return kind(model, options)
    except Error:
        return kind(path, options)
