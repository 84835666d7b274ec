"""Fixtures shared by test/python and test/models."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.oracle import run as run_in_onnxruntime
from bench.paths import BUILD, CACHE


class Program:
    """The `octet` program. Arguments may be paths or numbers."""

    def __init__(self, path, scratch):
        self.path = path
        self._scratch = scratch

    def __call__(self, *arguments, status=0, **options):
        """Runs it, checks its exit status, and returns the finished process."""
        command = [str(word) for word in (self.path, *arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, f"{command} gave {done.returncode}: {done.stderr}"
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def run(self, model, feeds, *arguments):
        """The outputs of `model` for a dictionary of arrays, in order."""
        folder = self._scratch.mktemp("run")
        for index, (name, array) in enumerate(feeds.items()):
            np.save(folder / f"input_{index}.npy", array)
            arguments += ("--input", f"{name}={folder}/input_{index}.npy")
        self("run", model, "--output-dir", folder, *arguments)
        count = len(list(folder.glob("output_*.npy")))
        return [np.load(folder / f"output_{index}.npy") for index in range(count)]

    def steps(self, model, *arguments):
        return self.json("inspect", model, *arguments)["steps"]


@pytest.fixture(scope="session")
def octet(tmp_path_factory):
    path = Path(os.environ.get("OCTET_PROGRAM", BUILD / "octet"))
    assert path.exists(), f"{path} is missing: run `make build`"
    return Program(path, tmp_path_factory)


@pytest.fixture(scope="session")
def cache():
    """The folder for downloads and exports that outlive a test run."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE


@pytest.fixture(scope="session")
def test_data():
    """Finds a file or folder under OCTET_TEST_DATA, or skips the test, naming it."""

    def find(name):
        folder = os.environ.get("OCTET_TEST_DATA")
        if not folder:
            pytest.skip(f"needs {name}: set OCTET_TEST_DATA")
        path = Path(folder) / name
        if not path.exists():
            pytest.skip(f"needs {name}, which is not in OCTET_TEST_DATA")
        return path

    return find


@pytest.fixture(scope="session")
def oracle():
    """Runs a model (a path or a ModelProto) in ONNX Runtime, unoptimized, for its outputs."""
    return run_in_onnxruntime


@pytest.fixture(scope="session")
def assert_close():
    """Checks two lists of outputs: floats to a fraction of their range, the rest exactly."""

    def check(actual, expected, tolerance=1e-4):
        for got, wanted in zip(actual, expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f" and wanted.size:
                extent = float(wanted.max(initial=0)) - float(wanted.min(initial=0))
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * extent)
            else:
                np.testing.assert_array_equal(got, wanted)

    return check
