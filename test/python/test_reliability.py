"""The program under a memory cap, on a full disk, and killed in the middle of a write."""

import resource
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper, parser

GIBIBYTE = 1 << 30


def model_of(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]> {text}')


def capped(kind, limit):
    return lambda: resource.setrlimit(kind, (limit, limit))


@pytest.fixture
def run_capped(octet, tmp_path):
    """The message from running a model, with an input of ones, in 1 GiB of address space."""

    def run(model, *arguments):
        onnx.save(model, tmp_path / "model.onnx")
        np.save(tmp_path / "x.npy", np.ones((1, 1, 2, 2), np.float32))
        arguments += ("--input", f"x={tmp_path}/x.npy", "--output-dir", tmp_path, "--threads", 1)
        cap = capped(resource.RLIMIT_AS, GIBIBYTE)
        return octet("run", tmp_path / "model.onnx", *arguments, status=1, preexec_fn=cap).stderr

    return run


def image_graph(constants, nodes):
    return model_of(f"g (float[1,1,2,2] x) => (float[?,?,?,?] y) <{constants}> {{ {nodes} }}")


ONE = "float[1,1,1,1] w = {1}"
HUGE = {
    "Expand": ("int64[4] s = {1000000, 1000000, 2, 2}", "y = Expand(x, s)"),
    "Tile": ("int64[4] s = {1, 1, 1000000, 1000000}", "y = Tile(x, s)"),
    "Pad": ("int64[8] s = {0, 0, 0, 0, 0, 0, 1000000, 1000000}", "y = Pad(x, s)"),
    "Resize": ("float[4] s = {1, 1, 1e6, 1e6}", "y = Resize(x, , s)"),
    "Conv": (ONE, "y = Conv<pads = [0, 0, 1000000, 1000000]>(x, w)"),
    "ConvTranspose": (ONE, "y = ConvTranspose<strides = [1000000, 1000000]>(x, w)"),
    "Range": ("float a = {0}, float b = {1e12}", "c = ReduceMax<keepdims=0>(x) y = Range(a, b, c)"),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_value_meets_the_limit_before_the_allocator(run_capped, name):
    message = run_capped(image_graph(*HUGE[name]))
    assert name in message
    assert "max_memory" in message


def test_a_value_within_the_limit_but_past_the_cap_is_an_error(run_capped):
    model = image_graph("int64[4] s = {10000, 10000, 2, 2}", "y = Expand(x, s)")
    assert "out of memory" in run_capped(model, "--max-memory", 4 * GIBIBYTE)


def test_weights_that_repeat_one_file_are_refused_unread(run_capped, tmp_path):
    with open(tmp_path / "zeros.bin", "wb") as file:
        file.truncate(GIBIBYTE // 2)
    model = image_graph(ONE, "y = Relu(x)")
    for index in range(100):
        tensor = model.graph.initializer.add(name=f"w{index}", dims=[GIBIBYTE // 2])
        tensor.data_type, tensor.data_location = TensorProto.UINT8, TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="zeros.bin")
    assert "max_memory" in run_capped(model)


def test_a_long_attribute_that_functions_multiply_is_refused(run_capped):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = [f"f{i}(a) => (b) {{ t = local.f{i + 1}(a) b = local.f{i + 1}(t) }}" for i in range(17)]
    leaf = f"f17(a) => (b) {{ b = Transpose<perm = {[0] * 10000}>(a) }}"
    functions = " ".join(f"{header} {text}" for text in [*calls, leaf])
    graph = "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = local.f0(x) }"
    assert "functions expand to more than the limit" in run_capped(model_of(graph + functions))


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect --shape x=12000x36000",
        "bench --shape x=12000x36000",
        "bench --shape x=1..12000x36000",
        "bench --input x=huge.npy",
    ],
)
def test_a_huge_input_is_refused_unfilled(octet, tmp_path, arguments):
    onnx.save(model_of("g (float[A,B] x) => (float[1,1] y) { y = ReduceMax(x) }"), tmp_path / "m")
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, (12000, 36000))
    command, *flags = f"{arguments} --max-memory 100MiB --threads 1".split()
    cap = capped(resource.RLIMIT_AS, GIBIBYTE)
    assert (
        "max_memory" in octet(command, "m", *flags, status=1, cwd=tmp_path, preexec_fn=cap).stderr
    )


@pytest.fixture
def source(tmp_path):
    """A model whose quantized form has about 64 kB."""
    model = model_of("g (float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_the_quantizer_and_its_kin_obey_the_limits(octet, source):
    data, quantized, output = (source.with_name(name) for name in ("data", "q.onnx", "out"))
    data.mkdir()
    np.save(data / "x.npy", np.ones((1, 256), np.float32))
    for command in [
        ("quantize", source, "--calibration", data, "--method", "minmax", "-o", quantized),
        ("calibrate", source, "--calibration", data, "-o", output),
        ("compare", source, quantized, "--data", data),
        ("unquantize", quantized, "--node-op", "MatMul", "-o", output),
    ]:
        assert "max_memory" in octet(*command, "--max-memory", "32KiB", status=1).stderr
        octet(*command, "--max-memory", "8MiB")


def folder_contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


@pytest.mark.parametrize("target", ["old.onnx", "new.onnx"])
@pytest.mark.parametrize("killed", [False, True], ids=["disk-full", "killed"])
def test_a_write_that_stops_halfway_changes_nothing(octet, source, target, killed):
    """A file size limit stops the write: with SIGXFSZ, or with an error if that is ignored."""

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        capped(resource.RLIMIT_CORE, 0)()
        capped(resource.RLIMIT_FSIZE, 30_000)()

    source.with_name("old.onnx").write_text("an earlier result")
    before = folder_contents(source)
    command = ("quantize", source, "--dynamic", "--output", source.with_name(target))
    done = octet(*command, status=-signal.SIGXFSZ if killed else 1, preexec_fn=limit_files)
    assert killed or "File too large" in done.stderr
    assert folder_contents(source) == before


@pytest.mark.parametrize("target", ["model.onnx", "./model.onnx", "model.onnx.data"])
def test_the_output_never_replaces_the_source_or_its_weights(octet, source, target):
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="model.onnx.data")
    before = folder_contents(source)
    done = octet("quantize", source, "--dynamic", "--output", target, status=1, cwd=source.parent)
    assert "source model" in done.stderr
    assert folder_contents(source) == before
