"""`quantize`, `calibrate` and `unquantize`: rules, data, statistics and configuration files."""

import json

import numpy as np
import onnx
import pytest
from quant_graphs import Job, Net, Quantized, random_feeds

from bench.paths import ROOT

LAYERS = {"stem", "side", "block/a", "block/b", "wide", "head"}


def two_input_model():
    net = Net()
    a, b = net.input("a", [1, 3, 8, 8]), net.input("inputs/b", [1, 2, 8, 8])
    x = net.concat(net.relu(net.conv(a, 4, 3, name="stem")), net.conv(b, 4, name="side"))
    y = net.conv(net.relu(net.conv(x, 8, 3, name="block/a")), 8, name="block/b")
    x = net.relu(net.conv(net.op("Add", x, y, name="sum"), 1280, name="wide"))
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model(net.op("Gemm", pooled, net.weights(10, 1280), transB=1, name="head"))


@pytest.fixture
def job(octet, tmp_path):
    return Job(octet, tmp_path, two_input_model())


@pytest.mark.parametrize(
    ("flags", "ignored"),
    [
        ((), set()),
        (("--ignore", "wide"), {"wide"}),
        (("--ignore", "stem", "--ignore", "head"), {"stem", "head"}),
        (("--ignore-regex", "^block/"), {"block/a", "block/b"}),
        (("--ignore-op", "Gemm"), {"head"}),
        (("--ignore-op", "Conv:output_channels=1280"), {"wide"}),
        (("--ignore-op", "Conv:kernel_shape=3x3:output_channels=8"), {"block/a"}),
        (("--ignore-first-convs", 1), {"stem", "side"}),
        (("--ignore-first-convs", 2), {"stem", "side", "block/a", "wide"}),
    ],
)
def test_ignore_rules(job, flags, ignored):
    result = job.quantize(*flags)
    assert {name: result.reads(name) for name in LAYERS} == {
        name: "fcc" if name in ignored else "qqq" for name in LAYERS
    }
    assert set(result.result["float_layers"]) == ignored
    assert result.error() < 0.04


def test_ignored_nodes_get_no_quantizer_on_their_account(job):
    result = job.quantize("--ignore-op", "Conv")
    assert result.counts["QuantizeLinear"] == 2  # Before and after the Flatten that `head` reads.
    assert job.quantize("--ignore", "sum").reads("sum") == "ff"
    nothing = job.quantize("--ignore-regex", ".")
    assert nothing.counts["DequantizeLinear"] == 0
    assert "no layer was quantized" in nothing.result["warnings"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--ignore", "stme"), "'stme' matches no node"),
        (("--ignore-regex", "^lock"), "matches no node"),
        (("--ignore-regex", "("), "not a regular expression"),
        (("--ignore-op", "LSTM"), "matches no node"),
        (("--ignore-op", "Conv:output_channels=7"), "matches no node"),
        (("--format", "qoperator", "--profile", "tensorrt"), "QOperator"),
        (("--profile", "gpu"), "'gpu'"),
    ],
)
def test_a_faulty_option_is_refused(job, flags, cause):
    assert cause in job.refusal(*flags)


def test_the_source_is_never_overwritten_or_quantized_twice(octet, job):
    before = job.source.read_bytes()
    assert "source" in octet("quantize", job.source, "--dynamic", "-o", job.source, status=1).stderr
    assert job.source.read_bytes() == before
    job.source = job.quantize().path
    assert "already" in job.refusal()


def test_metadata_has_the_recipe_and_keeps_the_source_entries(octet, tmp_path):
    net = Net()
    model = net.model(net.classify(net.conv(net.input("x", [1, 3, 16, 16]), 4, 3)))
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    result = Job(octet, tmp_path, model).quantize("--calibration", ROOT / "assets", "--mean", 0.25)
    stored = {entry.key: entry.value for entry in result.model.metadata_props}
    assert stored.pop("licence") == "MIT"
    assert set(stored) == {"octet.preprocessing", "octet.quantization"}
    assert all(json.loads(text)["version"] == 1 for text in stored.values())
    assert json.loads(stored["octet.preprocessing"])["mean"] == [0.25] * 3


def test_npz_files_as_people_save_them(job, tmp_path):
    folder = tmp_path / "other"
    (folder / "deeper").mkdir(parents=True)
    for index, feeds in enumerate(job.feeds):
        arrays = {"label": np.arange(3), "inputs/b": feeds["inputs/b"].astype(">f4")}
        arrays |= {"source": "cat.jpg", "notes": {"pickled": True}}
        with (folder / "deeper" / f"{index}.NPZ").open("wb") as file:
            np.savez_compressed(file, a=np.asfortranarray(feeds["a"]), **arrays)
    assert job.quantize("--calibration", folder).model == job.quantize().model


def with_stated_size(archive, size):
    field = archive.index(b"PK\1\2") + 24  # In the directory's first entry.
    return archive[:field] + size.to_bytes(4, "little") + archive[field + 4 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:], "damaged"),
        (lambda data: data.replace(b"a.npy", b"c.npy"), "input 'a'"),
        (lambda data: b"", "not a .npz"),
        (lambda data: with_stated_size(data, 10), "damaged"),
        (lambda data: with_stated_size(data, 1 << 30), "damaged"),
        (lambda data: with_stated_size(data, 3 << 30), "more than 2 GB"),
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_faulty_npz_file_is_named(job, save, damage, cause):
    path = job.samples / "2.npz"
    save(path, **job.feeds[2])
    path.write_bytes(damage(path.read_bytes()))
    message = job.refusal()
    assert cause in message
    assert "2.npz" in message


def test_saved_statistics_merge_into_the_same_model(octet, job, tmp_path):
    files = []
    for half in (slice(0, 1), slice(1, None)):
        part = Job(octet, tmp_path / f"from{half.start}", two_input_model(), job.feeds[half])
        files.append(part.folder / "statistics.json")
        octet("calibrate", job.source, "--calibration", part.samples, "-o", files[-1])
    merged = tmp_path / "merged.json"
    octet("calibrate", job.source, "--statistics", files[1], "--statistics", files[0], "-o", merged)
    for flags in (("--method", "mse"), ("--profile", "tensorrt"), ("--format", "qoperator")):
        assert job.quantize("--statistics", merged, *flags).graph == job.quantize(*flags).graph
    assert job.quantize("--statistics", files[0]).graph != job.quantize().graph


def test_a_made_up_input_is_no_proof_of_a_collapse(octet, tmp_path):
    net = Net()
    model = net.model(net.conv(net.input("x", [1, 3, 4, 4]), 4))
    faint = [{"x": np.random.default_rng(0).normal(0, 1e-3, (1, 3, 4, 4)).astype(np.float32)}]
    job, file = Job(octet, tmp_path, model, faint), tmp_path / "statistics.json"
    octet("calibrate", job.source, "--calibration", job.samples, "-o", file)
    result = job.quantize("--statistics", file).result
    assert not result["collapsed"]
    assert "give --validation" in result["warnings"][-1]


def test_statistics_of_another_model_are_refused(octet, job, tmp_path):
    net = Net()
    other = Job(octet, tmp_path / "other", net.model(net.conv(net.input("x", [1, 3, 4, 4]), 4)))
    file = tmp_path / "statistics.json"
    octet("calibrate", other.source, "--calibration", other.samples, "-o", file)
    assert "lack tensor" in job.refusal("--statistics", file)
    file.write_text(file.read_text()[:100])
    assert "statistics.json" in job.refusal("--statistics", file)


def unquantize(job, path, *flags):
    output = job.folder / "stripped.onnx"
    job.octet("unquantize", path, "-o", output, *flags)
    return Quantized(job, output)


@pytest.mark.parametrize("profile", ["cpu", "onnxruntime", "tensorrt"])
def test_removing_quantizers(job, profile):
    quantized = job.quantize("--profile", profile)
    for name in ("stem", "block/a", "head"):
        result = unquantize(job, quantized.path, "--node", name)
        assert result.reads(name) == "fcc"
        assert all(result.reads(other) == quantized.reads(other) for other in LAYERS - {name})
        assert result.error() < 0.04
    assert unquantize(job, quantized.path, "--node-regex", ".").counts["DequantizeLinear"] == 0


def test_removing_quantizers_keeps_a_relu_that_a_range_stood_for(job, tmp_path):
    from bench.zoo.image_models import quantize_with_onnxruntime

    quantize_with_onnxruntime(job.source, tmp_path / "theirs.onnx", job.feeds)
    assert Quantized(job, tmp_path / "theirs.onnx").counts["Relu"] == 0
    result = unquantize(job, tmp_path / "theirs.onnx", "--node-op", "Conv")
    assert {result.reads(node) for node in result.nodes("Conv")} == {"fcc"}
    assert result.error() < 0.04


def test_removing_quantizers_needs_some_to_remove(octet, job):
    def refusal(model, name):
        return octet("unquantize", model, "--node", name, "-o", job.folder / "x", status=1).stderr

    assert "not quantized" in refusal(job.source, "stem")
    assert "matches no node" in refusal(job.quantize().path, "stme")
    assert "QDQ" in refusal(job.quantize("--format", "qoperator").path, "stem")


@pytest.fixture
def cascade(octet, tmp_path):
    jobs, entries = {}, []
    for name, side in (("pnet", 12), ("rnet", 24), ("onet", 48)):
        net = Net()
        x = net.conv(net.input("x", [1, 3, side, side]), 4, 3, name="first")
        model = net.model(net.conv(net.op("PRelu", x, np.full((4, 1, 1), 0.2)), 2, name="last"))
        jobs[name] = Job(octet, tmp_path / name, model, random_feeds(model, 2))
        paths = {"model": "model.onnx", "calibration": "samples", "output": "int8.onnx"}
        entries.append({key: f"{name}/{path}" for key, path in paths.items()})
    entries[0]["skip"] = True
    entries[1]["ignore"] = [{"first_convs": 1}]
    return jobs, entries


def write_config(folder, entries):
    (folder / "cascade.json").write_text(json.dumps({"version": 1, "models": entries}))
    return "quantize", "--config", folder / "cascade.json", "--method", "minmax"


def test_a_cascade_from_one_file(octet, tmp_path, cascade):
    jobs, entries = cascade
    results = octet.json(*write_config(tmp_path, entries))
    assert [result.get("skip", False) for result in results] == [True, False, False]
    assert not (tmp_path / "pnet" / "int8.onnx").exists()
    for name, reads in (("rnet", "fcc"), ("onet", "qqq")):
        result = Quantized(jobs[name], tmp_path / name / "int8.onnx")
        assert (result.reads("first"), result.reads("last")) == (reads, "qqq")
        assert result.error() < 0.04


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ignroe": []}, "ignroe"),
        ({"ignore": [{"first_convs": -1}]}, "first_convs"),
        ({"output": "rnet/int8.onnx"}, "rnet/int8.onnx"),
        ({"output": "pnet/model.onnx"}, "pnet/model.onnx"),
    ],
)
def test_a_faulty_cascade_writes_nothing(octet, tmp_path, cascade, change, cause):
    _, entries = cascade
    entries[2] |= change
    assert cause in octet(*write_config(tmp_path, entries), status=1).stderr
    assert list(tmp_path.glob("*/int8.onnx")) == []
