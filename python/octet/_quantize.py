"""Quantizing a model, and measuring the result."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal, TypeVar

from octet import _native
from octet._errors import InvalidArgumentError
from octet._options import DEFAULT_LIMITS, Limits
from octet._samples import Data, Model, SampleSource, model_file
from octet._session import FilePath
from octet._vision import Config

Choice = TypeVar("Choice", bound=Enum)


@dataclass(frozen=True)
class Comparison:
    """How closely a quantized model follows its original."""

    samples: int
    top1_agreement: float
    """The share of rows of the first output whose largest element is in the same place."""
    mean_kl: float
    """The mean KL divergence, in nats, from the original's softmax over those rows."""
    sqnr_db: float
    """Signal to noise, of the worst output."""
    reference_ms: float
    quantized_ms: float
    reference_bytes: int
    quantized_bytes: int

    @property
    def speedup(self) -> float:
        return self.reference_ms / self.quantized_ms


@dataclass(frozen=True)
class QuantizeResult:
    check: Comparison
    """The written file against the source. With no samples to run, only the sizes are set."""
    collapsed: bool
    """Whether the check was so bad that the model is of no use."""
    recipe: str
    """The method and corrections used, for people to read."""
    quantized_layers: int
    float_layers: dict[str, str]
    """By name, with the reason."""


class CalibrationStatistics:
    """The ranges and histograms of a model's tensors, from `calibrate`. They can be pickled."""

    def __init__(self, statistics: _native.Statistics) -> None:
        self._statistics = statistics

    @classmethod
    def load(cls, file: FilePath) -> "CalibrationStatistics":
        return cls(_native.Statistics(file))

    def save(self, file: FilePath) -> None:
        self._statistics.save(file)

    def merge(self, other: "CalibrationStatistics") -> None:
        """Becomes exactly what calibrating on both sets of samples would have given."""
        self._statistics.merge(other._statistics)

    def __getstate__(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.save(file := Path(folder, "statistics.json"))
            return file.read_bytes()

    def __setstate__(self, state: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "statistics.json")).write_bytes(state)
            self._statistics = _native.Statistics(file)


def _choose(kind: type[Choice], name: str) -> Choice:
    if name.lower() not in kind.__members__:
        raise InvalidArgumentError(f"'{name}' is not one of {', '.join(kind.__members__)}")
    return kind[name.lower()]


def _profile_name(profile: Config | None, scratch: ExitStack) -> str:
    if not isinstance(profile, Mapping):
        return os.fspath(profile or "")
    file = Path(scratch.enter_context(tempfile.TemporaryDirectory()), "profile.json")
    file.write_text(json.dumps(dict(profile)))
    return str(file)


def _each(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def quantize(
    model: Model,
    calibration: Data | CalibrationStatistics | None,
    output: FilePath,
    *,
    format: Literal["qdq", "qoperator"] = "qdq",
    method: Literal["auto", "minmax", "percentile", "entropy", "mse"] = "auto",
    percentile: float | None = None,
    equalize: bool | None = None,
    error_feedback: bool | None = None,
    correct_bias: bool | None = None,
    profile: FilePath | Mapping[str, Any] | None = None,
    only_names: Iterable[str] = (),
    ignore_names: Iterable[str] = (),
    ignore_patterns: Iterable[str] = (),
    ignore_types: Iterable[str] = (),
    max_kl: float | None = None,
    min_agreement: float | None = None,
    validation: Data | None = None,
    preprocessing: Config | None = None,
    threads: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> QuantizeResult:
    """Writes a model's int8 form to `output`. docs/quantizing.md explains the options.

    `calibration` is any iterable of feeds (or of arrays, for a sole input), a folder of images or
    .npy files, or statistics. None quantizes dynamically, which needs no data.

    Nodes outside `only_names` (if given) or in `ignore_names` stay in float. Names that the
    simplified model lacks are passed over, but an ignore rule that picks no node is an error.
    """
    with ExitStack() as scratch:
        options = _native.QuantizeOptions()
        options.format = _choose(_native.Format, format)
        options.method = _choose(_native.Method, method)
        options.percentile = options.percentile if percentile is None else percentile
        options.profile = _profile_name(profile, scratch)
        options.threads = threads
        options.set_limits(limits)
        options.set_corrections(equalize, error_feedback, correct_bias)
        options.set_budget(max_kl, min_agreement)
        if names := _each(only_names):
            options.ignore_other_than(names)
        if names := _each(ignore_names):
            options.ignore_among(names)
        for pattern in _each(ignore_patterns):
            options.ignore(pattern, "")
        for op_type in _each(ignore_types):
            options.ignore("", op_type)

        file = model_file(model, scratch)
        source = SampleSource(file, preprocessing, limits, scratch)
        if validation is not None:
            options.set_validation(source.open(validation))
        data: _native.Statistics | _native.Samples | None = None
        if isinstance(calibration, CalibrationStatistics):
            data = calibration._statistics
        elif calibration is not None:
            data = source.open(calibration)
        options.metadata = source.metadata()
        check, collapsed, recipe, layers, float_layers, messages = (
            _native.quantize_dynamic(file, output, options)
            if data is None
            else _native.quantize(file, data, output, options)
        )
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return QuantizeResult(Comparison(*check), collapsed, recipe, layers, float_layers)


def calibrate(
    model: Model,
    calibration: Data,
    *,
    preprocessing: Config | None = None,
    threads: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> CalibrationStatistics:
    """Runs the model on some data, for merging with other machines' statistics."""
    with ExitStack() as scratch:
        file = model_file(model, scratch)
        samples = SampleSource(file, preprocessing, limits, scratch).open(calibration)
        options = _native.QuantizeOptions()
        options.threads = threads
        options.set_limits(limits)
        return CalibrationStatistics(_native.calibrate(file, samples, options))


def compare(
    reference: Model,
    quantized: Model,
    data: Data,
    *,
    preprocessing: Config | None = None,
    threads: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> Comparison:
    """Runs both models on every sample. Images follow the recipe stored in `quantized`."""
    with ExitStack() as scratch:
        original, candidate = model_file(reference, scratch), model_file(quantized, scratch)
        samples = SampleSource(candidate, preprocessing, limits, scratch).open(data)
        return Comparison(*_native.compare(original, candidate, samples, threads, limits))
