"""One race: every engine loads a model and has its outputs checked, then they take turns."""

import contextlib
import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from bench import stepwise
from bench.engines import OCTET, EngineError, Worker
from bench.oracle import Expectation
from bench.zoo.samples import Array


@dataclass(frozen=True)
class Entrant:
    engine: str
    model: Callable[[], Path]  # May have to make the file, and may fail at that.
    isa: str | None = None  # The instruction set that the engine is held to.


@dataclass
class Result:
    milliseconds: float | None = None  # The best run's; None if the engine failed.
    problem: str | None = None  # Why it failed, or how far its outputs were off.
    medians: list[float] = field(default_factory=list)  # Of each turn.


@dataclass(frozen=True)
class Pace:
    turns: int = 7
    turn_ms: float = 60
    rounds: int = 2  # Of a race on changing shapes, each with new processes.


@contextlib.contextmanager
def failure_recorded(result: Result) -> Iterator[None]:
    try:
        yield
    except (EngineError, subprocess.CalledProcessError) as error:
        result.milliseconds, result.problem = None, str(error)


def check_outputs(worker: Worker, expected: Expectation) -> str | None:
    def run_alike(model: onnx.ModelProto) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "model.onnx"
            onnx.save(model, file)
            other = Worker(worker.engine, file, expected.feeds, worker.threads, worker.isa)
            with contextlib.closing(other):
                other.load()
                return other.outputs()

    outputs = worker.outputs()
    fault = expected.fault(outputs)
    if fault is None and expected.by_step and worker.engine == OCTET:
        return stepwise.check(worker.model, expected.feeds, outputs, run_alike)
    return fault


def race(
    entrants: Mapping[str, Entrant], expected: Expectation, threads: int, pace: Pace
) -> dict[str, Result]:
    """A peer with wrong outputs is still timed, and marked. octet with wrong outputs is not."""
    results = {label: Result() for label in entrants}
    workers: dict[str, Worker] = {}

    def warm_up(label: str) -> None:
        result = results[label]
        with failure_recorded(result):
            workers[label].load()
            result.problem = check_outputs(workers[label], expected)
            if not (result.problem and entrants[label].engine == OCTET):
                result.milliseconds = float("inf")
            workers[label].wait_until_asleep()

    with contextlib.ExitStack() as stack:
        for label, entrant in entrants.items():
            with failure_recorded(results[label]):
                model = entrant.model()
                workers[label] = Worker(entrant.engine, model, expected.feeds, threads, entrant.isa)
                stack.callback(workers[label].close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(warm_up, workers))

        cpus = sorted(os.sched_getaffinity(0))
        order = deque(workers.items())
        for turn in range(pace.turns):
            order.rotate()  # The first to use a CPU after a pause may find it slower.
            for label, worker in order:
                result = results[label]
                if result.milliseconds is None:
                    continue
                with failure_recorded(result):
                    if threads == 1:  # Virtual CPUs can differ in speed for seconds on end.
                        worker.move_to(cpus[turn % len(cpus)])
                    best, median = worker.best_and_median(pace.turn_ms)
                    result.milliseconds = min(result.milliseconds, best)
                    result.medians.append(median)
                    worker.wait_until_asleep()
    return results
