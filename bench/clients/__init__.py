"""Runs libraries that call ONNX Runtime, unchanged, on it and on the installed octet package."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import octet

from bench.paths import CACHE
from bench.zoo import hub
from bench.zoo.samples import Array

# The file that each engine's Python package loads.
ENGINES = {"onnxruntime": "/onnxruntime_pybind11_state.", "octet": "/octet/_native."}
# For `difference`. Both engines compute in fp32, but add in different orders.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Outcome:
    output: Array
    seconds: list[float]


def difference(outcome: Outcome, expected: Outcome) -> float:
    """The largest error, as a share of the range of the expected output."""
    if outcome.output.shape != expected.output.shape:
        return np.inf
    return float(np.abs(outcome.output - expected.output).max() / np.ptp(expected.output))


@dataclass(frozen=True)
class Client:
    program: str  # A function of programs.py.
    package: str
    task: str
    needs_torch: bool = False
    decoder: str | None = None  # A repository to export, and to pass to the program.

    def __str__(self) -> str:
        return self.program

    @property
    def python(self) -> Path:
        return CACHE / ("venv-torch-clients" if self.needs_torch else "venv-clients") / "bin/python"

    def run(self, engine: str, rounds: int = 0) -> Outcome:
        """Fails unless that engine, and not the other, was in the process."""
        launcher = ["-m", "octet.as_onnxruntime"] if engine == "octet" else []
        task = "text-generation-with-past"
        model = [hub.optimum_export(self.decoder, task)] if self.decoder else []
        environment = os.environ | {
            "PYTHONPATH": str(Path(octet.__file__).parent.parent),
            "ORT_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            program = [
                Path(__file__).with_name("programs.py"),
                self.program,
                file.name,
                str(rounds),
            ]
            command = [str(word) for word in (self.python, *launcher, *program, *model)]
            subprocess.run(command, env=environment, check=True)
            with np.load(file.name) as result:
                loaded = [name for name, part in ENGINES.items() if part in str(result["maps"])]
                if loaded != [engine]:
                    raise RuntimeError(f"{self.program} was to use {engine}, but loaded {loaded}")
                return Outcome(result["output"], result["seconds"].tolist())


_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = (
    Client("fastembed", "fastembed", "MiniLM, 32 sentences"),
    Client("piper", "piper-tts", "A medium voice, one sentence"),
    Client("sentence_transformers", "sentence-transformers", "MiniLM, 32 sentences", True),
    Client("optimum_features", "optimum-onnx", "MiniLM, 32 sentences", True),
    Client("optimum_generation", "optimum-onnx", "SmolLM2-135M, 32 tokens", True, _SMOLLM),
    Client("optimum_generation_bound", "optimum-onnx", "The same with IOBinding", True, _SMOLLM),
)
