"""Runs each engine in a process of its own, so that none shares a heap or a thread pool.

A worker reads lines of JSON and answers each with one. The first line is the job: `model`,
`inputs` (names and .npy paths), `dimensions`, `threads` and `isa`; it is answered once the inputs
and the engine's library are in memory. Then:

    {"load": true}    loads the model and runs it once; the milliseconds that took
    {"save": FOLDER}  writes the outputs as 0.npy, 1.npy, ...; how many
    {"time": MS}      runs for that long, and at least once; the best and the median milliseconds
    {"cpu": true}     the CPU milliseconds that the process has used
"""

import contextlib
import json
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.paths import BUILD, ROOT
from bench.zoo.samples import Array, Feeds, save_feeds

OCTET, ONNXRUNTIME, OPENVINO = "octet", "ONNX Runtime", "OpenVINO"
LLAMA = "llama.cpp"  # Only in the race on changing shapes.
COMMANDS = {
    OCTET: [str(BUILD / "bench" / "bench_worker")],
    ONNXRUNTIME: [sys.executable, "-m", "bench.peer_worker", "onnxruntime"],
    OPENVINO: [sys.executable, "-m", "bench.peer_worker", "openvino"],
}
PATIENCE_SECONDS = 120


class EngineError(Exception):
    """The engine refused the model, crashed or hung."""


def named_dimensions(model: Path, feeds: Feeds) -> dict[str, int]:
    """The size of each symbolic input dimension, so that a peer can specialise as octet does."""
    if model.suffix != ".onnx":
        return {}
    return {
        dimension.dim_param: size
        for value in onnx.load(model, load_external_data=False).graph.input
        if value.name in feeds
        for dimension, size in zip(
            value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=False
        )
        if dimension.dim_param
    }


class Process:
    """A worker that is given `job` when it is asked to load. It starts at once; `close` ends it."""

    def __init__(self, command: Sequence[str], job: dict[str, Any]):
        self._job = job
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        with (self._folder / "log").open("w") as log:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0, cwd=ROOT
            )

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._scratch.cleanup()

    def load(self) -> tuple[float, float]:
        """The milliseconds that loading took, and the megabytes that the peak memory grew by."""
        self.ask(self._job)
        self._before_loading = self._megabytes("VmRSS")
        return self.ask({"load": True}), self.peak_growth()

    def peak_growth(self) -> float:
        return self._megabytes("VmHWM") - self._before_loading

    def outputs(self) -> list[Array]:
        count = self.ask({"save": str(self._folder)})
        return [np.load(self._folder / f"{index}.npy") for index in range(count)]

    def wait_until_asleep(self) -> None:
        """Pauses until no thread is still spinning, which would rob the next engine of a core."""
        tasks = Path(f"/proc/{self._process.pid}/task")
        for _ in range(200):
            time.sleep(0.005)
            with contextlib.suppress(OSError):  # A thread ended meanwhile.
                if not any(") R " in stat.read_text() for stat in tasks.glob("*/stat")):
                    return

    def move_to(self, cpu: int) -> None:
        """Holds all its threads to one CPU."""
        for task in Path(f"/proc/{self._process.pid}/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):  # The thread ended meanwhile.
                os.sched_setaffinity(int(task.name), {cpu})

    def _megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6

    def ask(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        if not select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise EngineError(f"no answer in {PATIENCE_SECONDS} s")
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        status = self._process.wait()
        log = (self._folder / "log").read_text(errors="replace").strip().splitlines()
        raise EngineError(log[-1][:200] if log and status > 0 else f"ended with status {status}")


class Worker(Process):
    """One engine with one model and one set of inputs."""

    def __init__(self, engine: str, model: Path, feeds: Feeds, threads: int, isa: str | None):
        self.engine, self.model, self.threads, self.isa = engine, model, threads, isa
        dimensions = named_dimensions(model, feeds) if engine == ONNXRUNTIME else {}
        job = {"model": str(model), "dimensions": dimensions, "threads": threads, "isa": isa}
        super().__init__(COMMANDS[engine], job)
        self._job["inputs"] = save_feeds(feeds, self._folder)

    def best_and_median(self, budget_ms: float) -> tuple[float, float]:
        best, median = self.ask({"time": budget_ms})
        return best, median

    def cpu_time(self) -> float:
        return float(self.ask({"cpu": True}))
