"""Model and .npy files as other tools write them, and as they get damaged."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

X = np.array([1, 2, 3], np.float32)


def parse(body, functions="", signature="(float[3] x) => (float[3] y)"):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    return parser.parse_model(f"{header} graph {signature} {body} {functions}")


def function(text, extra=""):
    return f'<domain: "local", opset_import: ["": 21, "local": 1] {extra}> {text} '


def adding(tensor):
    model = parse("{ y = Add(x, w) }")
    tensor.name = "w"
    model.graph.initializer.append(tensor)
    return model


def sparse(values, indices, shape):
    stored = numpy_helper.from_array(np.array(values, np.float32), "w")
    return helper.make_sparse_tensor(stored, numpy_helper.from_array(np.array(indices)), shape)


def external(location, **fields):
    tensor = TensorProto(data_type=TensorProto.FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return adding(tensor)


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="model.onnx"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return path

    return write_file


@pytest.fixture
def refusal(octet):
    return lambda path: octet("inspect", path, status=1).stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (b'\x40\0\0\0\0\0\0\0{"weight":', "safetensors"),
        (parse("{ y = Relu(x) }").SerializeToString()[:30], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(write, refusal, content, words):
    message = refusal(write(content))
    assert words in message
    assert "model.onnx" in message


def float_tensor(dims, **data):
    return TensorProto(data_type=TensorProto.FLOAT, dims=dims, **data)


DOUBLING = "".join(
    function(f"f{i}(a) => (b) {{ t = local.f{i + 1}(a) b = local.f{i + 1}(t) }}") for i in range(25)
)
BROKEN = {
    "cycle": parse("{ a = Add(x, y) y = Relu(a) }"),
    "'ghost' is undefined": parse("{ y = Add(x, ghost) }"),
    "'y' is undefined": parse("{ z = Relu(x) }"),
    "'y' is defined twice": parse("{ y = Relu(x) y = Neg(x) }"),
    "needs 12 bytes, but its data has 8": adding(float_tensor([3], raw_data=bytes(8))),
    "needs 3 elements, but its data has 1": adding(float_tensor([3], float_data=[1])),
    "needs 1099511627776 elements": adding(float_tensor([1 << 40])),
    "negative dimension": adding(float_tensor([-3, -1], raw_data=bytes(12))),
    "too many elements": adding(float_tensor([1 << 32, 1 << 32])),
    "float8e4m3fn": adding(TensorProto(data_type=TensorProto.FLOAT8E4M3FN, raw_data=b"\0")),
    "string": parse("{ y = Identity(x) }", signature="(string[3] x) => (string[3] y)"),
    "sequence": parse("{ y = Identity(x) }", signature="(seq(float[3]) x) => (seq(float[3]) y)"),
    "optional": parse("{ y = Optional(x) }", signature="(float[3] x) => (optional(float[3]) y)"),
    "recursive": parse("{ y = local.f(x) }", function("f(a) => (b) { b = local.f(a) }")),
    "limit of 1000000 nodes": parse("{ y = local.f0(x) }", DOUBLING),
    "scale is 0": parse("<float s = {0}> { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_model_is_refused_with_the_cause(write, refusal, words):
    assert words in refusal(write(BROKEN[words]))


def test_nodes_may_come_in_any_order(octet, write):
    model = parse(
        "{ y = Sub(b, a) b = Neg(a) a = Mul(x, two) two = Constant<value_float = 2.0>() }"
    )
    np.testing.assert_array_equal(octet.run(write(model), {"x": X})[0], -4 * X)


def test_an_initializer_listed_as_an_input_need_not_be_fed(octet, write):
    model = adding(numpy_helper.from_array(X))
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    np.testing.assert_array_equal(octet.run(write(model), {"x": X})[0], 2 * X)


@pytest.mark.parametrize(
    "name", ["INT4", "UINT4", "INT8", "UINT16", "UINT32", "INT64", "FLOAT16", "DOUBLE", "BOOL"]
)
def test_tensors_in_typed_fields(octet, write, name):
    values = [1, 0, 1] if name == "BOOL" else [1, 0, 7] if name[0] == "U" else [1, -8, 7]
    model = parse("{ f = Cast<to = 1>(w) y = Add(x, f) }")
    model.graph.initializer.append(helper.make_tensor("w", getattr(TensorProto, name), [3], values))
    np.testing.assert_array_equal(octet.run(write(model), {"x": X})[0], X + values)


def test_functions_take_overloads_and_default_attributes(octet, write):
    scale = (
        "scale<by: float = 2.0>(a) => (b) { k = Constant<value_float: float = @by>() b = %s(a, k) }"
    )
    functions = (
        function(scale % "Mul")
        + function(scale % "Div", ', overload: "down"')
        + function("outer<by>(a) => (b) { b = local.scale<by: float = @by>(a) }")
    )
    body = """{ a = local.outer(x)  b = local.outer<by = 5.0>(a)
                y = local.scale:down<by = 4.0>(b) }"""
    np.testing.assert_array_equal(octet.run(write(parse(body, functions)), {"x": X})[0], 2.5 * X)


def test_a_nested_subgraph_reads_values_from_two_levels_up(octet, write):
    body = """{ y = If(c) <
        then_branch = a() => (float[3] t) { t = If(c) <
            then_branch = b() => (float[3] u) { u = Add(x, later) },
            else_branch = d() => (float[3] v) { v = Identity(x) }> },
        else_branch = e() => (float[3] w) { w = Neg(x) }>
      later = Mul(x, x) }"""
    path = write(parse(body, signature="(float[3] x, bool c) => (float[3] y)"))
    np.testing.assert_array_equal(octet.run(path, {"x": X, "c": np.array(True)})[0], X + X * X)
    np.testing.assert_array_equal(octet.run(path, {"x": X, "c": np.array(False)})[0], -X)


def test_external_data_is_found_beside_the_model(octet, write):
    write(b"skip" + X.tobytes(), "folder/weights/w.bin")
    path = write(external("weights/w.bin", offset=4, length=12), "folder/model.onnx")
    np.testing.assert_array_equal(octet.run(path, {"x": X})[0], 2 * X)


def test_external_data_is_found_through_a_hub_caches_links(octet, write, tmp_path):
    write(external("model.onnx_data"), "blobs/aaa")
    write(X.tobytes(), "blobs/bbb")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aaa")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/bbb")
    np.testing.assert_array_equal(octet.run(snapshot / "model.onnx", {"x": X})[0], 2 * X)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


@pytest.mark.parametrize("shared", [["model"], ["data"], ["model", "data"]])
def test_external_data_is_found_in_a_hub_caches_shared_store(octet, write, tmp_path, shared):
    repository = tmp_path / "hub/models--a--b"
    write(b"1", "hub/blobs/.huggingface-shared-blobs")
    for name, content in {"model": external("data"), "data": X.tobytes()}.items():
        blob = write(content, repository / "blobs" / name)
        if name in shared:
            link(blob, write(content, f"hub/blobs/{name[:2]}/{name}"))
        link(repository / "snapshots/main/onnx" / name, blob)
    model = repository / "snapshots/main/onnx/model"
    np.testing.assert_array_equal(octet.run(model, {"x": X})[0], 2 * X)


def test_a_hub_caches_links_lead_nowhere_else(write, refusal, tmp_path):
    model = write(external("data"), "hub/models--a--b/snapshots/main/model.onnx")
    data, blob = model.with_name("data"), tmp_path / "hub/models--a--b/blobs/etag"
    stored = write(X.tobytes(), "hub/blobs/ab/hash")
    link(data, link(blob, stored))
    assert "outside the model's folder" in refusal(model), "the store is not marked as one"
    write(b"1", "hub/blobs/.huggingface-shared-blobs")
    for target in (stored, link(tmp_path / "hub/models--c--d/blobs/etag", stored)):
        link(data, target)
        assert "outside the model's folder" in refusal(model), "the blob is not its repository's"
    link(data, link(blob, write(X.tobytes(), "hub/token")))
    assert "outside the model's folder" in refusal(model)
    (tmp_path / "hub/blobs").rename(tmp_path / "private")
    link(tmp_path / "hub/blobs", tmp_path / "private")
    link(blob, stored)
    assert "outside the model's folder" in refusal(model), "the store is itself a link"


@pytest.mark.parametrize("indices", [[0, 5], [[0, 0], [1, 2]]])
def test_sparse_tensors_are_filled_with_zeros(octet, write, indices):
    model = parse("{ y = Sum(x, w, k) }", signature="(float[3] x) => (float[2,3] y)")
    weights = sparse([10, 20], indices, [2, 3])
    model.graph.sparse_initializer.append(weights)
    model.graph.node.append(helper.make_node("Constant", [], ["k"], sparse_value=weights))
    np.testing.assert_array_equal(octet.run(write(model), {"x": X})[0], [[21, 2, 3], [1, 2, 43]])


@pytest.mark.parametrize(
    ("indices", "words"),
    [([6], "index 6"), ([-1], "index -1"), ([[0, 3]], "index 3"), ([0, 1], "do not fit")],
)
def test_bad_sparse_indices_are_refused(write, refusal, indices, words):
    model = parse("{ y = Add(x, w) }")
    model.graph.sparse_initializer.append(sparse([1], indices, [2, 3]))
    assert words in refusal(write(model))


def test_bad_external_data_is_refused(write, refusal, tmp_path):
    secret = write(X.tobytes(), "secret.bin")
    write(X.tobytes(), "folder/w.bin")
    (tmp_path / "folder" / "link.bin").symlink_to(secret)
    os.mkfifo(tmp_path / "folder" / "pipe")
    for model, words in [
        (external("../secret.bin"), "outside the model's folder"),
        (external(secret), "outside the model's folder"),
        (external("link.bin"), "outside the model's folder"),
        (external("gone.bin"), "gone.bin"),
        (external("pipe"), "not a regular file"),
        (external("w.bin", offset=4), "truncated"),
        (external("w.bin", offset=2**64 - 4), "truncated"),
        (external("w.bin", offset=-4), "not a number of bytes"),
        (external("w.bin", length=8), "needs 12 bytes"),
    ]:
        assert words in refusal(write(model, "folder/model.onnx"))


@pytest.fixture
def run_npy(octet, write, tmp_path):
    model = write(parse("{ y = Neg(x) }", signature="(float[2,3,4] x) => (float[2,3,4] y)"))
    arguments = ("run", model, "--input", f"x={tmp_path}/x.npy", "--output-dir", tmp_path)

    def run(array, version=None, status=0):
        with open(tmp_path / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        message = octet(*arguments, status=status).stderr
        return message if status else np.load(tmp_path / "output_0.npy")

    return run


CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_and_version(run_npy, version):
    np.testing.assert_array_equal(run_npy(CUBE.astype(">f4", order="F"), version), -CUBE)


@pytest.mark.parametrize(
    ("dtype", "words"), [("c8", "<c8"), ("U3", "<U3"), ("O", "|O"), ("f4,f4", "structured")]
)
def test_npy_of_other_things_is_refused_by_name(run_npy, dtype, words):
    assert words in run_npy(np.zeros(CUBE.shape, dtype), status=1)
