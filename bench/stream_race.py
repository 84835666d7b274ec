"""A race on changing shapes: new processes take turns through the same stream of calls."""

import contextlib
import functools
import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench import llama, oracle
from bench.engines import LLAMA, OCTET, ONNXRUNTIME, Process
from bench.race import Result, failure_recorded
from bench.zoo.samples import Array
from bench.zoo.streams import Stream


@dataclass(frozen=True)
class Setup:
    engine: str
    library: Path | None = None  # octet's.
    skip_padding: bool = False
    optimize: bool = True


@dataclass
class Record(Result):
    """`milliseconds` is the whole stream's."""

    calls: list[float] = field(default_factory=list)  # Each call's best time over the rounds.
    megabytes: float = 0  # The most that the peak memory grew by, in any round.


def _expect(output: Array, fp32: Array) -> oracle.Expectation:
    """A quantized output may be off by twice its own error, but never so far that zeros pass.

    Each has its own tolerance, since a cache's last layers lose twenty times what its first do.
    """
    tolerance = np.clip(2 * oracle.relative_error([output], [fp32]), 1e-3, 0.5)
    return oracle.Expectation({}, [output], float(tolerance))


class Course:
    """A stream's inputs as files in `folder`, and what each turn's last outputs should be."""

    def __init__(self, stream: Stream, folder: Path):
        self.stream, self.turns = stream, stream.turns()
        self._files = [
            [str(folder / f"{index}.{place}.npz") for place in range(len(turn))]
            for index, turn in enumerate(self.turns)
        ]
        for files, turn in zip(self._files, self.turns, strict=True):
            for file, call in zip(files, turn, strict=True):
                np.savez(file, allow_pickle=False, **call.feeds)

    @functools.cached_property
    def expected(self) -> list[list[oracle.Expectation]]:
        """For each turn and each output: the reference's, on the same file."""
        own = self._reference(self.stream.file())
        exact = self._reference(self.stream.fp32()) if self.stream.fp32 else own
        return [list(map(_expect, *turn)) for turn in zip(own, exact, strict=True)]

    def fault(self, engine: str, worker: Process, turn: int) -> str | None:
        """What is wrong with the outputs of the turn that has just ended, if anything."""
        if engine == LLAMA:  # Its weights are random.
            return None if np.isfinite(worker.outputs()).all() else "its logits are not finite"
        pairs = zip(self.expected[turn], self._outputs(worker, turn), strict=True)
        return next(filter(None, (expected.fault([output]) for expected, output in pairs)), None)

    def mean(self, record: Record, tag: str) -> float | None:
        """The milliseconds of a call with that tag; None if the engine failed."""
        if record.milliseconds is None:
            return None
        calls = zip((call for turn in self.turns for call in turn), record.calls, strict=True)
        return statistics.mean(milliseconds for call, milliseconds in calls if tag in call.tags)

    def start(self, setup: Setup, model: Path, threads: int) -> Process:
        job = {
            "model": str(model),
            "threads": threads,
            "turns": self._files,
            "carried": self.stream.carried,
            "optimize": setup.optimize,
            "library": str(setup.library),
            "skip_padding": setup.skip_padding,
        }
        return Process([sys.executable, "-m", "bench.stream_worker", setup.engine], job)

    def start_llama(self, threads: int) -> Process:
        assert self.stream.gguf
        job = {"model": str(self.stream.gguf()), "threads": threads, "turns": self._files}
        return Process([llama.python(), "-m", "bench.stream_worker", LLAMA], job | {"carried": {}})

    def _outputs(self, worker: Process, turn: int) -> list[Array]:
        outputs = worker.outputs()
        if self.stream.padding_mask is None:
            return outputs
        kept = self.turns[turn][-1].feeds[self.stream.padding_mask][..., None]
        return [np.where(kept, output, 0) for output in outputs]

    def _reference(self, model: Path) -> list[list[Array]]:
        outputs = []
        with contextlib.closing(self.start(Setup(ONNXRUNTIME, optimize=False), model, 1)) as worker:
            worker.load()
            for turn in range(len(self.turns)):
                worker.ask({"turn": turn})
                outputs.append(self._outputs(worker, turn))
        return outputs


@contextlib.contextmanager
def course_for(stream: Stream) -> Iterator[Course]:
    with tempfile.TemporaryDirectory() as folder:
        yield Course(stream, Path(folder))


def race_stream(
    course: Course, setups: Mapping[str, Setup], threads: int, rounds: int
) -> dict[str, Record]:
    """A peer with wrong outputs is still timed, and marked. octet with wrong outputs is not."""
    records = {label: Record(milliseconds=float("inf")) for label in setups}
    for _ in range(rounds):
        _run_round(course, setups, threads, records)
    return records


def _run_round(
    course: Course, setups: Mapping[str, Setup], threads: int, records: Mapping[str, Record]
) -> None:
    def running() -> Sequence[str]:
        return [label for label, record in records.items() if record.milliseconds is not None]

    def load(label: str) -> None:
        with failure_recorded(records[label]):
            workers[label].load()
            workers[label].wait_until_asleep()

    turns, model = len(course.expected), course.stream.file()  # The reference runs first, alone.
    workers: dict[str, Process] = {}
    times: dict[str, list[float]] = {label: [] for label in setups}
    with contextlib.ExitStack() as stack:
        for label in running():
            with failure_recorded(records[label]):
                workers[label] = (
                    course.start_llama(threads)
                    if setups[label].engine == LLAMA
                    else course.start(setups[label], model, threads)
                )
                stack.callback(workers[label].close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(load, workers))

        for turn in range(turns):
            for label in running():
                worker, record = workers[label], records[label]
                with failure_recorded(record):
                    times[label] += worker.ask({"turn": turn})
                    record.megabytes = max(record.megabytes, worker.peak_growth())
                    worker.wait_until_asleep()
                    record.problem = record.problem or course.fault(
                        setups[label].engine, worker, turn
                    )
                    if record.problem and setups[label].engine == OCTET:
                        record.milliseconds = None

    for label in running():
        record = records[label]
        record.calls = list(map(min, times[label], record.calls or times[label]))
        record.milliseconds = sum(record.calls)
