"""What all commands share, and `run`, `bench` and `inspect`."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
from image_models import ASSETS, colour_classifier, identity, save_model
from onnx import TensorProto, helper

COMMANDS = ["classify", "eval", "preprocess", "run", "bench", "inspect"]
COMMANDS += ["quantize", "compare", "calibrate", "unquantize"]


@pytest.fixture
def model(tmp_path):
    return colour_classifier(tmp_path / "colours.onnx")


@pytest.fixture
def two_inputs(tmp_path):
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Sub", ["a", "b"], ["gap"]),
    ]
    shape = ["batch", "length"]
    values = ({"a": shape, "b": shape}, {"sum": shape, "gap": shape})
    return save_model(tmp_path / "two.onnx", nodes, *values)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_common_flags(octet, command):
    text = octet(command, "--help").stdout
    for expected in (f"Example:\n  octet {command} ", "--threads", "--isa", "--json"):
        assert expected in text
    assert command in octet("--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Usage"),
        (["frobnicate"], "frobnicate"),
        (["run"], "required"),
        (["bench", "m.onnx", "--fast"], "--fast"),
        (["bench", "m.onnx", "--isa", "sse9"], "avx2"),
        (["bench", "m.onnx", "--threads", "-1"], "--threads"),
        (["bench", "m.onnx", "--runs", "0"], "--runs"),
        (["classify", "m.onnx", "a.png", "--top", "many"], "--top"),
    ],
)
def test_a_usage_error_exits_with_2(octet, arguments, cause):
    done = octet(*arguments, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


def test_any_other_error_exits_with_1(octet):
    done = octet("inspect", "missing.onnx", "--json", status=1)
    assert "missing.onnx" in done.stderr
    assert done.stdout == ""


def test_a_lost_result_is_an_error(octet, model):
    with open("/dev/full", "w") as full:
        done = subprocess.run([octet.path, "inspect", model], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"No space" in done.stderr


def test_the_progress_bar_shows_only_on_a_terminal(octet, model):
    assert octet("classify", model, ASSETS).stderr == ""
    screen, terminal = pty.openpty()
    command = [octet.path, "classify", model, ASSETS, "--json", "--threads", "1"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    assert b"Classifying [" in os.read(screen, 4096)
    os.close(screen)
    assert len(json.loads(done.stdout)) == len(list(ASSETS.glob("*.jpg")))


@pytest.mark.parametrize("flags", [[], ["--reference"], ["--isa", "Portable", "--threads", "2"]])
def test_run_writes_each_output_in_order(octet, two_inputs, flags):
    a, b = np.float32([[1, 2, 3]]), np.float32([[10, 20, 40]])
    np.testing.assert_array_equal(octet.run(two_inputs, {"b": b, "a": a}, *flags), [a + b, a - b])


def test_run_makes_its_folder_and_needs_no_name_for_a_sole_input(octet, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    model = identity(tmp_path / "m.onnx", [2])
    result = octet.json(
        "run", model, "--input", tmp_path / "x.npy", "--output-dir", tmp_path / "a/b"
    )
    file = str(tmp_path / "a/b/output_0.npy")
    assert result == {"outputs": [{"name": "y", "type": "float32", "shape": [2], "file": file}]}
    assert np.load(file).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("inputs", "status", "cause"),
    [
        (["c=x.npy"], 1, "no input 'c'; its inputs are 'a', 'b'"),
        (["a=x.npy"], 1, "'b'"),
        (["a=missing.npy"], 1, "missing.npy"),
        (["x.npy"], 2, "NAME="),
        (["a=x.npy", "a=x.npy"], 2, "twice"),
    ],
)
def test_run_names_a_wrong_input(octet, two_inputs, tmp_path, inputs, status, cause):
    np.save(tmp_path / "x.npy", np.float32([[1]]))
    arguments = ("run", two_inputs, "--input", *inputs, "--output-dir", "out")
    assert cause in octet(*arguments, status=status, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()


def test_a_float64_file_for_a_float32_input_is_refused_by_name(octet, tmp_path):
    np.save(tmp_path / "x.npy", np.float64([1, 2]))
    arguments = (identity(tmp_path / "m.onnx", [2]), "--input", tmp_path / "x.npy")
    message = octet("run", *arguments, "--output-dir", tmp_path, status=1).stderr
    assert "float64" in message
    assert "float32" in message


def test_the_memory_limit_takes_a_unit(octet, model):
    flags = ("--runs", 1, "--shape", "input=100x3x32x32", "--max-memory")
    assert "limit" in octet("bench", model, *flags, "10KiB", status=1).stderr
    assert octet.json("bench", model, *flags, "50 MB")["runs"] == 1
    assert "--max-memory" in octet("bench", model, *flags, "much", status=2).stderr


def test_bench_reports_latency(octet, model):
    result = octet.json("bench", model, "--runs", 7, "--threads", 1, "--isa", "portable")
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"]
    assert result["load_ms"] > 0
    assert (result["runs"], result["threads"], result["isa"]) == (7, 1, "portable")


def test_bench_profiles_each_step(octet, model, tmp_path):
    flags = ("--runs", 3, "--profile", "--shape", "input=2x3x32x32")
    steps = octet.json("bench", model, *flags, "--trace", tmp_path / "trace.json")["steps"]
    [conv] = [step for step in steps if "Conv" in step["ops"]]
    assert conv["multiply_adds"] == 2 * 30 * 30 * 3 * 27
    assert conv["gmac_per_s"] == pytest.approx(conv["multiply_adds"] / conv["median_ms"] / 1e6)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["dur"]) for event in events] == [
        (step["name"], pytest.approx(1000 * step["median_ms"])) for step in steps
    ]
    assert "GMAC/s" in octet("bench", model, *flags).stdout


def test_bench_varies_a_dimension_over_a_range(octet, two_inputs):
    varying = octet.json("bench", two_inputs, "--shape", "a=1x5..44")
    assert varying["runs"] == 40
    assert varying["binding_ms"] > 0
    fixed = octet.json("bench", two_inputs, "--shape", "a=1x5", "--runs", 40)
    assert fixed["binding_ms"] == 0 < fixed["first_binding_ms"]
    assert "a=1x5 to 1x44" in octet("bench", two_inputs, "--shape", "a=1x5..44").stdout


@pytest.mark.parametrize(
    ("shape", "cause"),
    [("a=1x9..5", "backwards"), ("a=1..2x5..9", "move together"), ("a=1x5..", "FIRST..LAST")],
)
def test_a_bad_range_is_named(octet, two_inputs, shape, cause):
    assert cause in octet("bench", two_inputs, "--shape", shape, status=2).stderr


@pytest.mark.parametrize("command", [["inspect"], ["bench", "--profile", "--runs", 2]])
def test_the_steps_inside_an_if_are_shown(octet, tmp_path, command):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [result])

    nodes = [
        helper.make_node("ReduceMax", ["x"], ["largest"], keepdims=0),
        helper.make_node("Equal", ["largest", "largest"], ["always"]),
        helper.make_node(
            "If", ["always"], ["y"], then_branch=branch("Tanh"), else_branch=branch("Exp")
        ),
    ]
    model = save_model(tmp_path / "if.onnx", nodes, {"x": [8]}, {"y": [8]})
    steps = octet.json(command[0], model, *command[1:])["steps"]
    assert [(step["ops"], step["depth"]) for step in steps[-2:]] == [(["If"], 0), (["Tanh"], 1)]


def test_inspect_describes_the_model_and_its_plan(octet, model):
    result = octet.json("inspect", model)
    assert result["inputs"] == [{"name": "input", "type": "float32", "shape": ["N", 3, 32, 32]}]
    assert result["outputs"] == [{"name": "scores", "type": "float32", "shape": ["N", 3]}]
    [conv] = [step for step in result["steps"] if "Conv" in step["ops"]]
    assert (conv["provider"], conv["output_shape"]) == ("fp32", [1, 3, 30, 30])
    text = octet("inspect", model).stdout
    assert "N x 3 x 32 x 32" in text
    assert conv["kernel"] in text


@pytest.mark.parametrize("command", ["inspect", "bench"])
def test_an_unknown_dimension_asks_for_shape(octet, two_inputs, command):
    assert "--shape a=1x" in octet(command, two_inputs, status=1).stderr
    assert "'2xten'" in octet(command, two_inputs, "--shape", "a=2xten", status=2).stderr


def test_one_shape_settles_dimensions_of_the_same_name(octet, two_inputs):
    assert octet.steps(two_inputs, "--shape", "b=2x5")[0]["output_shape"] == [2, 5]


def test_the_stored_recipe_settles_an_images_size(octet, tmp_path):
    shape = ["N", 3, "height", "width"]
    metadata = {"octet.preprocessing": '{"version": 1, "crop": [20, 30]}'}
    nodes = [helper.make_node("Relu", ["x"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": shape}, metadata=metadata)
    assert octet.steps(model)[-1]["output_shape"] == [1, 3, 20, 30]
