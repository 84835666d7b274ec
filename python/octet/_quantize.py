"""Quantizing a model, and measuring the result."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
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
OutputKind = Literal["classes", "decisions", "embeddings", "detections", "tokens", "signal"]
OutputKinds = OutputKind | Mapping[str, OutputKind]


@dataclass(frozen=True)
class OutputFigures:
    """How closely one output follows the original's. A figure that its kind lacks is None."""

    agreement: float | None
    """The share of top classes, decisions or boxes that are the same."""
    mean_kl: float | None
    iou: float | None
    """Of the positive decisions, or of the boxes. None too if neither model found anything."""
    mean_cosine: float | None
    worst_cosine: float | None
    sqnr_db: float
    reference_found: int
    """Boxes, or positive decisions."""
    quantized_found: int


@dataclass(frozen=True)
class OutputComparison(OutputFigures):
    """One output over all the samples. docs/judging.md explains the kinds."""

    kind: str
    shortfall: str
    """How it misses the quality floor of its kind; empty if it does not."""
    worst: dict[int, OutputFigures]
    """A few samples by their index, the worst first."""


@dataclass(frozen=True)
class Comparison:
    """How closely a quantized model follows its original."""

    samples: int
    top1_agreement: float
    """Of the first output that has such a figure, or NaN if none has."""
    mean_kl: float
    """Likewise; in nats."""
    sqnr_db: float
    """Signal to noise, of the worst output."""
    reference_ms: float
    quantized_ms: float
    reference_bytes: int
    quantized_bytes: int
    outputs: dict[str, OutputComparison] = field(default_factory=dict, hash=False)
    """By name, each judged by its kind."""
    made_up: bool = False
    """Whether `quantize`, given no samples, made some up."""

    @property
    def speedup(self) -> float:
        return self.reference_ms / self.quantized_ms


@dataclass(frozen=True)
class QuantizeResult:
    check: Comparison
    """The written file against the source. If it could not be run, only the sizes are set."""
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


def _kinds(kinds: OutputKinds | None) -> dict[str, _native.Kind]:
    by_name = {"": kinds} if isinstance(kinds, str) else kinds or {}
    return {name: _choose(_native.Kind, kind) for name, kind in by_name.items()}


def _comparison(fields: "_native._Comparison") -> Comparison:
    outputs = {
        name: OutputComparison(
            *figures, kind, shortfall, {index: OutputFigures(*each) for index, each in worst}
        )
        for name, kind, figures, shortfall, worst in fields[8]
    }
    return Comparison(*fields[:8], outputs, fields[9])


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
    min_cosine: float | None = None,
    min_iou: float | None = None,
    min_sqnr: float | None = None,
    output_kinds: OutputKinds | None = None,
    all_int8: bool = False,
    weights: Literal[4, 8] | None = None,
    block_size: int | None = None,
    validation: Data | None = None,
    preprocessing: Config | None = None,
    threads: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> QuantizeResult:
    """Writes a model's int8 form to `output`. docs/quantizing.md explains the options.

    `calibration` is any iterable of feeds (or of arrays, for a sole input), a folder of images or
    .npy files, or statistics. None quantizes dynamically, which needs no data. With `weights`,
    only the weights are stored, in blocks of so many bits, and samples are optional.

    `output_kinds` says how to judge every output, or some by name; the rest are inferred.

    Nodes outside `only_names` (if given) or in `ignore_names` stay in float. Names that the
    simplified model lacks are passed over, but an ignore rule that picks no node is an error.
    """
    if block_size is not None and weights is None:
        raise InvalidArgumentError("block_size needs weights")
    # The recipe is read here, before the library guards its inputs.
    recipe_file = isinstance(preprocessing, str | os.PathLike) and Path(preprocessing)
    if (
        recipe_file
        and recipe_file.exists()
        and Path(output).exists()
        and recipe_file.samefile(output)
    ):
        raise InvalidArgumentError(f"the output {os.fspath(output)} is also an input")
    with ExitStack() as scratch:
        options = _native.QuantizeOptions()
        options.format = _choose(_native.Format, format)
        options.method = _choose(_native.Method, method)
        options.percentile = options.percentile if percentile is None else percentile
        options.profile = _profile_name(profile, scratch)
        options.threads = threads
        options.set_limits(limits)
        options.set_corrections(equalize, error_feedback, correct_bias)
        options.set_budget(max_kl, min_agreement, min_cosine, min_iou, min_sqnr)
        options.output_kinds = _kinds(output_kinds)
        options.all_int8 = all_int8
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
        if weights is not None:
            if isinstance(data, _native.Statistics):
                raise InvalidArgumentError("weights takes samples or None, but not statistics")
            result = _native.quantize_weights(file, weights, block_size, data, output, options)
        elif data is None:
            result = _native.quantize_dynamic(file, output, options)
        else:
            result = _native.quantize(file, data, output, options)
    check, collapsed, recipe, layers, float_layers, messages = result
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return QuantizeResult(_comparison(check), collapsed, recipe, layers, float_layers)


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
    output_kinds: OutputKinds | None = None,
    preprocessing: Config | None = None,
    threads: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> Comparison:
    """Runs both models on every sample. Images follow the recipe stored in `quantized`."""
    with ExitStack() as scratch:
        original, candidate = model_file(reference, scratch), model_file(quantized, scratch)
        samples = SampleSource(candidate, preprocessing, limits, scratch).open(data)
        kinds = _kinds(output_kinds)
        return _comparison(_native.compare(original, candidate, samples, threads, limits, kinds))
