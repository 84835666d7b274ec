"""`octet.as_onnxruntime`, each time in a new process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy
import octet
import pytest
from doc_samples import samples

pytestmark = pytest.mark.usefixtures("workspace")
LAUNCHER = ("-m", "octet.as_onnxruntime")

PROGRAM = """
import json, multiprocessing, subprocess, sys

def engine():
    import onnxruntime
    return type(onnxruntime.InferenceSession("model.onnx")).__module__.split(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        engines = [engine(), pool.apply(engine)]
    child = [sys.executable, "-c", "import program; print(program.engine())"]
    engines.append(subprocess.check_output(child, text=True).strip())
    print(json.dumps([engines, sys.argv[1:], sys.flags.optimize]))
    sys.exit(3)
"""

CLIENT = """
import importlib.metadata, importlib.util
import onnxruntime as ort
from onnxruntime.capi._pybind_state import SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile
from onnxruntime.quantization import QuantType, quantize_dynamic

def raises(kind, call):
    try:
        call()
    except kind as error:
        return str(error)

assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == ort.__version__
assert tuple(map(int, ort.__version__.split("."))) > (1, 20)
session = ort.InferenceSession("model.onnx", SessionOptions())
assert raises(InvalidArgument, lambda: session.run(None, {}))
assert raises(NoSuchFile, lambda: ort.InferenceSession("missing.onnx"))
assert raises(Fail, lambda: ort.InferenceSession(b"<html>"))
assert "octet" in raises(AttributeError, lambda: ort.ModelCompiler)
print(ort.get_build_info())
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    "command",
    [("-O", *LAUNCHER, "program.py"), ("-Om", LAUNCHER[1], "-m", "program")],
)
def test_a_program_and_its_children_get_octet_and_keep_their_arguments(command):
    Path("program.py").write_text(PROGRAM)
    done = python(*command, "-m", "a b", "--help")
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout) == [["octet"] * 3, ["-m", "a b", "--help"], 1]


def test_it_needs_no_onnx_runtime(shell):
    Path("site").mkdir()
    for package, name in ((numpy, "numpy*"), (octet, "octet*")):
        for folder in Path(package.__file__).parent.parent.glob(name):
            Path("site", folder.name).symlink_to(folder)
    bare = (sys.executable, "-S")
    absent = "import importlib.util; print(importlib.util.find_spec('onnxruntime'))"
    assert shell(*bare, "-c", absent, PYTHONPATH="site") == "None\n"
    assert shell(*bare, *LAUNCHER, "-c", CLIENT, PYTHONPATH="site").startswith("octet ")


def test_one_call_does_it_inside_a_program(shell):
    [sample] = samples("docs/from-onnxruntime.md", "py")
    assert shell(sys.executable, "-c", sample + sample + CLIENT).startswith("octet ")


def test_nothing_is_replaced_unasked_or_too_late():
    code = "from octet import as_onnxruntime; import onnxruntime\n"
    code += "print(onnxruntime.InferenceSession.__module__); as_onnxruntime.install()"
    done = python("-c", code)
    assert done.stdout.startswith("onnxruntime.")
    assert "already imported" in done.stderr


@pytest.mark.parametrize(
    ("command", "message"), [(LAUNCHER, "script.py"), ((*LAUNCHER, "-I", "x.py"), "PYTHONPATH")]
)
def test_a_command_that_cannot_work_says_why(command, message):
    done = python(*command)
    assert done.returncode != 0
    assert message in done.stderr
