"""No command writes over a file that it reads, and each writes its outputs whole."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image


def save(path, text, **constants):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path, save_as_external_data=True, location=f"{path.stem}.bin")
    return path


@pytest.fixture(scope="module")
def original(octet, tmp_path_factory):
    """A folder with a file of each kind that some command reads."""
    folder, random = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    text = "(float[1,3,8,8] x) => (float[1,4] y) { f = Flatten(x) y = MatMul(f, w) }"
    for name in ("m.onnx", "other.onnx"):
        save(folder / name, text, w=random.standard_normal((192, 4), np.float32))
    for name in ("images", "arrays"):
        (folder / name).mkdir()
    for name in "ab":
        Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).save(
            folder / f"images/{name}.png"
        )
        np.save(folder / f"arrays/{name}.npy", random.standard_normal((1, 3, 8, 8), np.float32))
    (folder / "labels.txt").write_text("a\nb\nc\nd\n")
    (folder / "recipe.json").write_text('{"version": 1}')
    (folder / "device.json").write_text('{"version": 1, "base": "cpu"}')
    shutil.copy(folder / "device.json", folder / "device")
    octet("calibrate", "m.onnx", "--calibration", "arrays", "-o", "stats.json", cwd=folder)
    octet("quantize", "m.onnx", "--statistics", "stats.json", "-o", "q.onnx", cwd=folder)
    quantized = onnx.load(folder / "q.onnx")
    onnx.save(
        quantized,
        folder / "q.onnx",
        save_as_external_data=True,
        location="q.bin",
        size_threshold=500,
    )
    return folder


@pytest.fixture
def here(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


# Each command up to its output, with its status on a clash and what it reads besides the model.
COMMANDS = {
    "quantize m.onnx --statistics stats.json --profile device.json --validation arrays -o": (
        1,
        "stats.json device.json arrays/b.npy",
    ),
    "quantize m.onnx --calibration images --preprocessing recipe.json --profile device -o": (
        1,
        "images/b.png recipe.json device",
    ),
    "calibrate m.onnx --statistics stats.json --calibration arrays -o": (
        2,
        "stats.json arrays/b.npy",
    ),
    "compare m.onnx q.onnx --data images --labels labels.txt --report": (
        2,
        "q.onnx q.bin images/b.png labels.txt",
    ),
    "preprocess m.onnx images/a.png --preprocessing recipe.json -o": (
        2,
        "images/a.png recipe.json",
    ),
    "bench m.onnx --runs 1 --trace": (2, ""),
    "bench m.onnx --input x=arrays/a.npy --runs 1 --trace": (2, "arrays/a.npy"),
    "unquantize q.onnx --node-op MatMul -o": (1, "q.onnx q.bin"),
}
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda text: text.split()[0])


@each_command
def test_no_input_is_replaced(octet, here, command):
    status, inputs = COMMANDS[command]
    inputs = inputs.split() + (["m.onnx", "m.bin"] if "m.onnx" in command else [])
    os.symlink(".", "again")
    for index, name in enumerate(inputs):
        os.symlink(name, f"soft{index}")
        os.link(name, f"hard{index}")
        before = contents(here)
        for spelling in (name, here / "again" / name, f"soft{index}", f"hard{index}"):
            message = octet(*command.split(), spelling, status=status).stderr
            assert f"the output {spelling} " in message
        assert contents(here) == before


@each_command
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(octet, here, command, mode):
    (here / "out").touch()
    (here / "out").chmod(mode)
    octet(*command.split(), "out", "--threads", 1, umask=0o027)
    assert (here / "out").stat().st_size > 0
    assert (here / "out").stat().st_mode & 0o777 == mode


@each_command
def test_an_output_that_cannot_be_written_is_found_first(octet, here, command):
    """The models are broken too, so a command that started on the work would say that instead."""
    os.mkfifo("pipe")
    for name in ("m.bin", "q.bin"):
        os.truncate(name, 1)
    for output, cause in [
        ("pipe", "not a regular file"),
        ("images", "it is a folder"),
        ("missing/out", "no folder missing"),
        ("x" * 300, "too long"),
    ]:
        assert cause in octet(*command.split(), output, status=1).stderr
    assert (here / "pipe").is_fifo()


def killed_past(size):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return {"status": -signal.SIGXFSZ, "preexec_fn": limit}


@each_command
def test_a_killed_write_leaves_no_trace(octet, here, command):
    (here / "out").write_text("an earlier result")
    before = contents(here)
    octet(*command.split(), "out", "--threads", 1, **killed_past(100))
    assert contents(here) == before


@pytest.mark.parametrize("output", ["other.bin", "list.json", "arrays/b.npy"])
def test_no_entry_of_a_list_replaces_what_a_later_one_reads(octet, here, output):
    first = {"model": "m.onnx", "dynamic": True, "output": output}
    second = {"model": "other.onnx", "calibration": "arrays", "output": "second.onnx"}
    (here / "list.json").write_text(json.dumps({"version": 1, "models": [first, second]}))
    before = contents(here)
    assert f"the output {output} " in octet("quantize", "--config", "list.json", status=1).stderr
    assert contents(here) == before


def test_run_keeps_an_earlier_output_that_is_its_input(octet, here):
    shutil.copy("arrays/a.npy", "output_0.npy")
    before = contents(here)
    octet("run", "m.onnx", "--input", "output_0.npy", "--output-dir", here, status=2)
    assert contents(here) == before


def test_a_killed_run_leaves_the_old_outputs(octet, here):
    text = "(float[1,3,8,8] x) => (float small, float[1,3,8,8] large)"
    model = save(here / "two.onnx", text + "{ small = ReduceMax<keepdims=0>(x) large = Neg(x) }")
    octet("run", model, "--input", "arrays/a.npy", "--output-dir", "out")
    before = contents(here)
    octet("run", model, "--input", "arrays/b.npy", "--output-dir", "out", **killed_past(500))
    assert contents(here) == before


def test_run_writes_more_outputs_than_it_may_have_files_open(octet, here):
    names = [f"y{i}" for i in range(330)]
    outputs = ", ".join(f"float[1,3,8,8] {name}" for name in names)
    nodes = " ".join(f"{name} = Neg(x)" for name in names)
    model = save(here / "many.onnx", f"(float[1,3,8,8] x) => ({outputs}) {{ {nodes} }}")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))

    octet("run", model, "--input", "arrays/a.npy", "--output-dir", "out", preexec_fn=limit)
    assert len(os.listdir("out")) == len(names)
    np.testing.assert_array_equal(np.load("out/output_329.npy"), -np.load("arrays/a.npy"))


def test_a_link_to_standard_output_is_not_replaced(octet, here):
    os.symlink("/proc/self/fd/1", "stdout")
    with open("redirected", "w") as file:
        command = [octet.path, "bench", "m.onnx", "--runs", "1", "--trace", "stdout"]
        assert subprocess.run(command, stdout=file, check=False).returncode == 1
    assert os.path.islink("stdout")


def test_sizes_include_external_data(octet, here):
    def size(name):
        return sum(os.path.getsize(name + suffix) for suffix in (".onnx", ".bin"))

    compared = octet.json("compare", "m.onnx", "q.onnx", "--data", "arrays")
    assert (compared["reference"]["bytes"], compared["quantized"]["bytes"]) == (
        size("m"),
        size("q"),
    )
    check = octet.json("quantize", "m.onnx", "--dynamic", "-o", "d.onnx")["check"]
    assert check["reference"]["bytes"] == size("m")
    assert check["quantized"]["bytes"] == os.path.getsize("d.onnx")
