"""octet's libonnxruntime, under programs that were built for ONNX Runtime's."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest
from text_models import encoder

from bench.linked import BY_PRELOADING, BY_SEARCH_PATH, DROP_IN, run_program
from bench.paths import BUILD

CLIENT = BUILD / "ortapi" / "client"
IS_OCTET = "this is octet"
INVALID_ARGUMENT, NOT_IMPLEMENTED = 2, 9

DENSE = """
    <ir_version: 8, opset_import: ["": 17], producer_name: "maker", domain: "org.example",
     model_version: 7, doc_string: "about the model", metadata_props: ["b": "2 é", "a": ""]>
    dense (float[batch,4] x, int64[batch] ids) => (float[batch,3] y, float total)
    <float[4,3] w = {1, -2, 3, 0.5, 0.25, -1, 2, 2, 0.1, -0.3, 1, 1},
     float[5,3] table = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}> {
        product = MatMul(x, w)
        rows = Gather(table, ids)
        sum = Add(product, rows)
        y = Relu(sum)
        total = ReduceSum<keepdims = 0>(y)
    }
"""
CACHED = """
    <ir_version: 8, opset_import: ["": 17], model_version: 1>
    step (float[3,2] past, int64[1,1] place, float[?,2] row, float[1,2] state, float factor)
        => (float[3,2] present, float[1,2] next) {
        present = ScatterND(past, place, row)
        next = Mul(state, factor)
    }
"""


@pytest.fixture(scope="module")
def header():
    """The one that the library was built with."""
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    ours = [entry["command"] for entry in commands if entry["file"].endswith("ortapi/tables.cpp")]
    if not ours:
        pytest.skip("needs ONNX Runtime's header: see tools/onnxruntime-header.sh")
    folders = re.findall(r"-isystem (\S+)", ours[0])
    return next(file for folder in folders for file in Path(folder).glob("onnxruntime_c_api.h"))


@pytest.fixture(scope="module")
def client(header, tmp_path_factory):
    """Runs a scene of test/ortapi/client.cpp, for the lines and the messages that it prints."""
    folder = tmp_path_factory.mktemp("client")
    dense = onnx.parser.parse_model(DENSE)
    dense.graph.doc_string = "about the graph"
    onnx.save(dense, folder / "model.onnx")
    onnx.save(onnx.parser.parse_model(CACHED), folder / "cache.onnx")
    encoder(folder / "encoder.onnx")

    def run(scene, variables):
        environment = os.environ | variables
        done = subprocess.run(
            [CLIENT, scene], cwd=folder, env=environment, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stdout + done.stderr
        build, *lines = done.stdout.splitlines()
        assert (IS_OCTET in build) == bool(variables)
        return lines, done.stderr

    run.folder = folder
    return run


def words_of(line):
    return [float(word) if re.fullmatch(r"-?\d[\d.e-]*", word) else word for word in line.split()]


@pytest.mark.parametrize(
    "scene",
    [
        "loading",
        "running",
        "memory",
        "binding",
        "asynchronous",
        "options",
        "mistakes",
        "later_calls",
    ],
)
def test_a_linked_program_sees_what_it_sees_on_onnxruntime(client, scene):
    expected, _ = client(scene, {})
    lines, messages = client(scene, BY_SEARCH_PATH)
    if not expected:
        pytest.skip(f"{scene} needs a newer header")
    for line, wanted in zip(lines, expected, strict=True):
        close = [pytest.approx(w, rel=1e-4) if type(w) is float else w for w in words_of(wanted)]
        assert words_of(line) == close, wanted
    assert all(message.startswith("octet: ") for message in messages.splitlines())


def test_a_config_entry_skips_padding_or_says_why_not(client):
    (usual,), _ = client("padding", {})
    (skipped,), messages = client("padding", BY_PRELOADING)
    usual, skipped = (words_of(line.split("[")[2].strip("] ")) for line in (usual, skipped))
    kept = len(usual) // 3 * 2
    assert skipped[:kept] == pytest.approx(usual[:kept], abs=1e-4)
    assert any(usual[kept:])
    assert not any(skipped[kept:])
    assert messages.count("padding is not skipped: ") == 1


def test_the_log_names_octet_and_a_profile_is_written(client):
    (trace,), messages = client("profiling", BY_SEARCH_PATH)
    greeting, warning = messages.splitlines()
    assert re.fullmatch(r"program: octet \S+ runs this session: \w+, threads: 2", greeting)
    assert warning.endswith("does not write saved.onnx")
    assert "MatMul" in (client.folder / trace.strip()).read_text()


def link_program(header, library, folder):
    source = """
        #include <onnxruntime_c_api.h>
        #include <stdio.h>
        int main(void) { puts(OrtGetApiBase()->GetApi(VERSION)->GetBuildInfoString()); }
    """
    version = re.search(r"\.so\.1\.(\d+)", library.name)[1]
    flags = [f"-DVERSION={version}", f"-I{header.parent}", "-Wl,-z,now", "-o", folder / "program"]
    subprocess.run(
        ["cc", *flags, "-xc", "-", "-xnone", library], input=source, text=True, check=True
    )
    return folder / "program"


@pytest.mark.parametrize(
    ("release", "soname"), [("1.16.3", "1.16.3"), ("1.18.1", "1.18.1"), ("1.19.2", "1")]
)
def test_a_program_of_an_older_release_starts(header, tmp_path, release, soname):
    """The stand-in has that release's soname and version node, which is all that linking keeps."""
    library, script = tmp_path / f"libonnxruntime.so.{release}", tmp_path / "versions"
    script.write_text(f"VERS_{release} {{ global: OrtGetApiBase; }};")
    flags = [f"-Wl,-soname,libonnxruntime.so.{soname}", f"-Wl,--version-script={script}"]
    command = ["cc", "-shared", "-xc", "-", *flags, "-o", library]
    subprocess.run(command, input="void OrtGetApiBase(void) {}", text=True, check=True)
    served_by, text = run_program([link_program(header, library, tmp_path)], BY_SEARCH_PATH)
    assert served_by == DROP_IN.resolve()
    assert text.startswith(f"ORT Build Info: {IS_OCTET}")  # With no warning from the linker.
    assert text.count("\n") == 1


class Table:
    """One of the API's tables, as a binding that opens the library sees it."""

    def __init__(self, address, names):
        self.slots = ctypes.cast(address, ctypes.POINTER(ctypes.c_void_p))
        self.names = names

    def call(self, slot, *arguments, result=ctypes.c_void_p):
        """The arguments that are left out are zeros."""
        index = slot if isinstance(slot, int) else self.names.index(slot)
        function = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * 14)(self.slots[index])
        return function(*arguments, *[None] * (14 - len(arguments)))

    def make(self, slot, *arguments):
        made = ctypes.c_void_p()
        assert self.call(slot, *arguments, ctypes.byref(made)) is None
        return made

    def explain(self, status):
        assert status
        code = self.call("GetErrorCode", status, result=ctypes.c_int)
        message = self.call("GetErrorMessage", status, result=ctypes.c_char_p).decode()
        self.call("ReleaseStatus", status)
        return code, message


@pytest.fixture(scope="module")
def slots(header):
    """For each table, its slots' names and types of result, as the compiler reads the header."""
    text = subprocess.check_output(["cc", "-E", "-P", "-w", header], text=True)
    return {
        table: {
            name: result.strip().replace("OrtStatus*", "OrtStatusPtr")
            for result, name in re.findall(r"([^;(]+)\(\s*\*\s*(\w+)\)[^;]*;", body)
        }
        for table, body in re.findall(r"^struct (Ort\w*Api) \{(.*?)^\};", text, re.M | re.S)
    }


@pytest.fixture(scope="module")
def base(header):
    entry = ctypes.CDLL(DROP_IN.with_name("libonnxruntime.so")).OrtGetApiBase
    entry.restype = ctypes.c_void_p
    return Table(entry(), ["GetApi", "GetVersionString"])


@pytest.fixture(scope="module")
def newest(base):
    return int(re.fullmatch(rb"1\.(\d+)\.0", base.call(1, result=ctypes.c_char_p))[1])


@pytest.fixture(scope="module")
def api(base, slots):
    return Table(base.call("GetApi", 14), list(slots["OrtApi"]))


def test_every_version_up_to_the_reported_one_is_served(base, newest, capfd):
    assert len({base.call("GetApi", version) for version in range(1, newest + 1)} - {None}) == 1
    assert base.call("GetApi", newest + 1) is None
    assert f"octet: version {newest + 1} " in capfd.readouterr().err


def test_a_program_of_the_installed_python_packages_release_starts(header, newest, tmp_path):
    if newest < int(onnxruntime.__version__.split(".")[1]):
        pytest.skip(f"needs a build that serves ONNX Runtime {onnxruntime.__version__}")
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.1.*")
    served_by, text = run_program([link_program(header, library, tmp_path)], BY_SEARCH_PATH)
    assert served_by == DROP_IN.resolve()
    assert IS_OCTET in text


def test_no_slot_is_empty_and_those_that_refuse_say_their_names(api, slots):
    """Each is called with nothing but nulls, which must not crash any."""
    refused = set()
    for kind, results in slots.items():
        table = api if kind == "OrtApi" else Table(api.call(f"Get{kind[3:]}"), list(results))
        for name, result in results.items():
            answer = table.call(name)
            if result == "OrtStatusPtr" and answer and name != "CreateStatus":
                code, message = api.explain(answer)
                if code == NOT_IMPLEMENTED:
                    assert message == f"octet: {name} is not implemented"
                    refused.add(name)
                else:
                    assert (kind, code) == ("OrtApi", INVALID_ARGUMENT)
        # A binding of a later release copies more, and may call it.
        for index in (len(results), len(results) + 100):
            code, message = api.explain(table.call(index))
            assert code == NOT_IMPLEMENTED
            assert f"slot {index} " in message
    changing_results = {"AddInitializer", "AddFreeDimensionOverride", "RegisterCustomOpsLibrary"}
    assert refused > {*changing_results, "AddExternalInitializers", "CreateLoraAdapter"}
    assert api.call("GetTrainingApi", 14) is None


def test_what_octet_cannot_do_is_refused_by_name(api):
    options, allocator = (
        api.make("CreateSessionOptions"),
        api.make("GetAllocatorWithDefaultOptions"),
    )
    gpu = api.make("CreateMemoryInfo", b"Cuda", 0, 0, 0)
    out, dims = ctypes.byref(ctypes.c_void_p()), (ctypes.c_int64 * 2)(2**31, 2**31)
    for cause, *call in [
        ("'CoreML'", "SessionOptionsAppendExecutionProvider", options, b"CoreML"),
        ('not "yes"', "AddSessionConfigEntry", options, b"octet.skip_padding", b"yes"),
        ("'octet.skip_pading'", "AddSessionConfigEntry", options, b"octet.skip_pading", b"1"),
        ("strings", "CreateTensorAsOrtValue", allocator, None, 0, onnx.TensorProto.STRING, out),
        ("int4", "CreateTensorAsOrtValue", allocator, None, 0, onnx.TensorProto.INT4, out),
        ("too many", "CreateTensorAsOrtValue", allocator, dims, 2, onnx.TensorProto.DOUBLE, out),
        ("'Cuda'", "CreateTensorWithDataAsOrtValue", gpu, dims, 4, None, 0, 1, out),
    ]:
        assert cause in api.explain(api.call(*call))[1]
    assert api.call("SessionOptionsAppendExecutionProvider", options, b"CPU") is None
    api.call("ReleaseSessionOptions", options)
    api.call("ReleaseMemoryInfo", gpu)


def test_only_onnxruntimes_names_are_exported(header):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", DROP_IN], text=True)
    names = [name for _, kind, name in map(str.split, symbols.splitlines()) if kind != "A"]
    assert "OrtGetApiBase" in names
    assert all(name.startswith("Ort") for name in names)
