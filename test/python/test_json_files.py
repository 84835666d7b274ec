"""Configurations, profiles and statistics: a fault is named, and any name survives."""

import copy
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

PROFILE = {
    "version": 1,
    "base": "cpu",
    "activations": {"type": "uint8", "symmetric": False},
    "weights": {"bits": 8, "per_channel": True},
    "bias": "int32",
    "quantize_outputs": False,
    "operators": {"always": ["Conv"]},
    "fused": ["Relu"],
}
ENTRY = {
    "model": "m.onnx",
    "output": "q.onnx",
    "calibration": "data",
    "validation": "data",
    "skip": False,
    "dynamic": False,
    "all_int8": False,
    "max_kl": 9.5,
    "min_sqnr": 1.5,
    "format": "qdq",
    "method": "minmax",
    "profile": "cpu",
    "output_kinds": ["classes"],
    "ignore": [{"op": "MatMul", "name": "y", "regex": "y"}],
}
READERS = {
    "configuration": "quantize --config file.json",
    "profile": "quantize m.onnx --dynamic -o q.onnx --profile file.json",
    "statistics": "quantize m.onnx -o q.onnx --statistics file.json",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[1,8] x) => (float[1,8] y) {'
        "nameA = MatMul(x, w) nameB = MatMul(nameA, w) y = MatMul(nameB, w) }"
    )
    random = np.random.default_rng(0)
    weights = random.standard_normal((8, 8), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, "m.onnx")
    (tmp_path / "data").mkdir()
    np.save("data/x.npy", random.standard_normal((1, 8), np.float32))


def paths_in(value, path=()):
    """The way to each part of a document; of a list, only the first item."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else [0]:
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


@pytest.mark.parametrize("kind", READERS)
def test_a_wrong_type_anywhere_is_named(octet, tmp_path, kind):
    file, command = tmp_path / "file.json", READERS[kind].split()
    octet("calibrate", "m.onnx", "--calibration", "data", "-o", file)
    good = {
        "configuration": {"version": 1, "models": [ENTRY]},
        "profile": PROFILE,
        "statistics": json.loads(file.read_text()),
    }[kind]
    file.write_text(json.dumps(good))
    octet(*command)
    for *way, key in paths_in(good):
        bad = owner = copy.deepcopy(good)
        for step in way:
            owner = owner[step]
        owner[key] = 7 if isinstance(owner[key], str) else "seven"
        file.write_text(json.dumps(bad))
        message = octet(*command, status=1).stderr
        name = f"{way[-1]}[0]" if key == 0 else key
        assert "file.json" in message
        assert f"'{name}' must be " in message
        assert f", not {json.dumps(owner[key])}" in message


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"[1]", "a JSON object, not a list"), (b"{,", "line 1"), ("{}".encode("utf-16"), "UTF-16")],
)
def test_a_file_of_the_wrong_form_is_named(octet, tmp_path, kind, content, cause):
    (tmp_path / "file.json").write_bytes(content)
    message = octet(*READERS[kind].split(), status=1).stderr
    assert "file.json" in message
    assert cause in message
    assert "json.exception" not in message


@pytest.mark.parametrize("kind", ["configuration", "profile"])
def test_a_repeated_key_is_refused(octet, tmp_path, kind):
    (tmp_path / "file.json").write_text('{"version": 1, "version": 1}')
    assert "'version' is given twice" in octet(*READERS[kind].split(), status=1).stderr


def test_names_that_are_not_utf8_survive_in_statistics(octet, tmp_path):
    def quantized(*flags):
        result = octet.json("quantize", "m.onnx", "--method", "mse", "-o", "q.onnx", *flags)
        assert result["quantized_layers"] == 3
        return (tmp_path / "q.onnx").read_bytes()

    # They differ only in the bytes that are not UTF-8.
    model = tmp_path / "m.onnx"
    model.write_bytes(
        model.read_bytes().replace(b"nameA", b"name\xe9").replace(b"nameB", b"name\xe8")
    )
    octet("calibrate", "m.onnx", "--calibration", "data", "-o", "file.json")
    assert len(json.loads((tmp_path / "file.json").read_bytes())["tensors"]) == 4
    assert quantized("--statistics", "file.json") == quantized("--calibration", "data")
    assert octet.json("compare", "m.onnx", "q.onnx", "--data", "data")["samples"] == 1
    assert octet.json("bench", "q.onnx", "--runs", 1, "--profile", "--trace", "trace.json")["steps"]
    assert json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
