"""One section's run: what was asked for, and how its races become rows."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from bench import machine
from bench.engines import OCTET, ONNXRUNTIME, OPENVINO
from bench.oracle import Expectation
from bench.paths import LIBRARY
from bench.race import Entrant, Pace, Result, race
from bench.report import Table, count_of_threads


class Named(Protocol):
    @property
    def name(self) -> str: ...


Model = TypeVar("Model", bound=Named)


def on_one_file(model: Callable[[], Path], isa: str | None = None) -> dict[str, Entrant]:
    return {engine: Entrant(engine, model, isa) for engine in (OCTET, ONNXRUNTIME, OPENVINO)}


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


@dataclass(frozen=True)
class Work:
    """What a share of peak is measured against."""

    multiply_adds: int
    kind: str  # "int8" or "fp32".


@dataclass
class Run:
    models: Sequence[str]  # Empty for all.
    threads: Sequence[int]
    pace: Pace
    # For the race on changing shapes: the engines, or none for all, and octet's library.
    engines: Sequence[str] = ()
    library: Path = LIBRARY
    table: Table = field(default_factory=Table)
    # The faster peer's time over octet's, by row and number of threads.
    speedups: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))

    def chosen(self, models: Iterable[Model]) -> list[Model]:
        return [model for model in models if not self.models or model.name in self.models]

    def race(
        self,
        name: str,
        entrants: Mapping[str, Entrant],
        expected: Expectation,
        work: Work | None = None,
        images: int = 1,
    ) -> None:
        """Adds a row for each number of threads, with times for one of the `images` of a batch."""
        for threads in self.threads:
            results = race(entrants, expected, threads, self.pace)
            row = {"Model": name, "Threads": str(threads)}
            for label, result in results.items():
                row[f"{label}, ms"] = time_cell(result, images)
            row |= self._ratios(name, threads, results)
            if work:
                peak = machine.peak(work.kind, threads, entrants[OCTET].isa)
                ours = results[OCTET].milliseconds
                share = f"{work.multiply_adds / ours / 1e6 / peak:.0%}" if ours and peak else ""
                row["Share of peak"] = share
            self.table.add(row)
            self.note_problems(name, results)

    def note_problems(self, name: str, results: Mapping[str, Result]) -> None:
        for label, result in results.items():
            if result.problem:
                self.table.note(f"{name}, {label}: {result.problem}")
                self.table.octet_failed |= label == OCTET

    def note_means(self) -> None:
        for threads in self.threads:
            ratios = [row[threads] for row in self.speedups.values() if threads in row]
            if len(ratios) > 1:
                self.table.note(
                    f"Against the faster peer of each row, at {count_of_threads(threads)}: "
                    f"geometric mean {statistics.geometric_mean(ratios):.2f}, "
                    f"lowest {min(ratios):.2f}, over {len(ratios)} rows."
                )

    def _ratios(self, name: str, threads: int, results: Mapping[str, Result]) -> dict[str, str]:
        ours = results[OCTET]
        peers = [
            result for result in results.values() if result.milliseconds and result is not ours
        ]
        if not ours.milliseconds or not peers:
            return {"Lead": "", "Lead by medians": ""}
        lead = min(peer.milliseconds or 0 for peer in peers) / ours.milliseconds
        self.speedups[name][threads] = lead
        median = statistics.median
        by_medians = min(median(peer.medians) for peer in peers) / median(ours.medians)
        return {"Lead": f"{lead:.2f}", "Lead by medians": f"{by_medians:.2f}"}


def time_cell(result: Result, images: int = 1) -> str:
    """The best time, and the median if there is one."""
    if result.milliseconds is None:
        return "failed"
    times = [result.milliseconds, *([statistics.median(result.medians)] if result.medians else [])]
    return " / ".join(figure(time / images) for time in times) + " (off)" * bool(result.problem)
