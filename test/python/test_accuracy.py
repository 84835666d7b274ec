"""The corrections, the search among them, the budgets and the warning of a collapse."""

import os
import subprocess
import sys

import accuracy_models as models
import numpy as np
import onnx
import pytest
from accuracy_models import inputs, save_samples
from PIL import Image

# A child's peak starts from its parent's size, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture
def quantize(octet, tmp_path):
    """Calibrates on 64 items. The result gains "fresh": a comparison on 64 others."""

    def run(model, *flags, shape=(3, 8, 8)):
        if not (tmp_path / "seen").exists():
            save_samples(tmp_path / "seen", inputs(64, 1, shape), batch=16)
            save_samples(tmp_path / "fresh", inputs(64, 2, shape), batch=16)
        out = tmp_path / "int8.onnx"
        result = octet.json(
            "quantize", model, "--calibration", tmp_path / "seen", "-o", out, *flags
        )
        result["fresh"] = octet.json("compare", model, out, "--data", tmp_path / "fresh")
        return result

    return run


@pytest.mark.parametrize(
    ("flag", "decibels"), [("--equalize", 5), ("--correct-bias", 1), ("--error-feedback", 1)]
)
def test_each_correction_helps(quantize, tmp_path, flag, decibels):
    model = models.uneven_channels(tmp_path / "m.onnx")
    plain = quantize(model, "--method", "minmax")
    corrected = quantize(model, "--method", "minmax", flag)
    assert plain["recipe"] == "minmax"
    assert corrected["fresh"]["sqnr_db"] > plain["fresh"]["sqnr_db"] + decibels


def test_the_default_beats_every_plain_method_in_any_runtime(quantize, octet, oracle, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    methods = ("minmax", "percentile", "entropy", "mse")
    plain = max(quantize(model, "--method", method)["fresh"]["sqnr_db"] for method in methods)
    best = quantize(model)
    assert best["fresh"]["sqnr_db"] > plain + 10
    assert not best["float_layers"]
    assert not best["warnings"]

    onnx.checker.check_model(best["output"], full_check=True)
    feeds = {"x": inputs(64, 2)}
    (exact,), (rounded,) = oracle(model, feeds), oracle(best["output"], feeds)
    decibels = 10 * np.log10(np.sum(exact**2) / np.sum((exact - rounded) ** 2))
    assert decibels == pytest.approx(best["fresh"]["sqnr_db"], abs=0.5)


def test_loud_channels_of_a_transformer_are_smoothed(quantize, tmp_path):
    model = models.transformer_block(tmp_path / "m.onnx")
    plain = quantize(model, "--method", "minmax", shape=(12, 32))
    best = quantize(model)
    assert best["fresh"]["sqnr_db"] > plain["fresh"]["sqnr_db"] + 12
    assert [layer["provider"] for layer in best["fresh"]["layers"]] == ["int8", "int8"]
    assert min(layer["alone_sqnr_db"] for layer in best["fresh"]["layers"]) > 25


def test_the_file_does_not_depend_on_threads_batches_or_order(octet, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    items = inputs(300, 1)
    files = set()
    for threads, batch, order in [(1, 1, items), (3, 7, items[::-1])]:
        folder = save_samples(tmp_path / f"batches of {batch}", order, batch)
        out = tmp_path / "int8.onnx"
        octet("quantize", model, "--calibration", folder, "-o", out, "--threads", threads)
        files.add(out.read_bytes())
    assert len(files) == 1


def test_memory_does_not_grow_with_the_samples(octet, tmp_path):
    net = models.Net()
    net.classify(net.conv("conv", "x", net.weights(4, 3, 1, 1)), 4)
    model = net.save(tmp_path / "m.onnx", ("N", 3, 64, 64))

    def peak(count):
        folder = save_samples(tmp_path / str(count), inputs(count, 1, (3, 64, 64)), batch=16)
        command = [
            octet.path,
            "quantize",
            model,
            "--calibration",
            folder,
            "-o",
            tmp_path / "o.onnx",
        ]
        return int(subprocess.check_output([sys.executable, "-S", "-c", PEAK_MEMORY, *command]))

    assert peak(2560) < 1.2 * peak(256)


def test_a_collapse_is_announced_with_the_worst_tensor(quantize, tmp_path):
    result = quantize(models.one_bad_layer(tmp_path / "m.onnx"), "--all-int8")
    (warning,) = result["warnings"]
    assert result["collapsed"]
    assert "COLLAPSED" in warning
    assert "worst tensors: 'fragile_raised' into Conv 'fragile'" in warning


@pytest.mark.parametrize("budget", [("--max-kl", 0.01), ("--min-agreement", 0.9)])
def test_a_budget_returns_only_the_guilty_layer_to_float(quantize, tmp_path, budget):
    result = quantize(models.one_bad_layer(tmp_path / "m.onnx"), *budget)
    assert list(result["float_layers"]) == ["fragile"]
    assert not result["warnings"]
    assert result["fresh"]["mean_kl"] < 0.01
    reasons = {layer["name"]: layer["reason"] for layer in result["fresh"]["layers"]}
    assert "budget" in reasons.pop("fragile")
    assert not any(reasons.values())


def test_a_budget_that_holds_changes_nothing(quantize, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    assert not quantize(model, "--max-kl", 0.5)["float_layers"]


def test_a_tight_budget_holds_in_the_written_file(quantize, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    limit = quantize(model)["check"]["mean_kl"] / 3
    result = quantize(model, "--max-kl", limit)
    assert result["check"]["mean_kl"] <= limit
    assert result["float_layers"]
    assert result["quantized_layers"] > 0


def test_a_limit_on_the_drop_uses_the_labels(octet, tmp_path):
    model = models.one_bad_layer(tmp_path / "m.onnx")
    labels = tmp_path / "labels.txt"
    labels.write_text("".join(f"class{index}\n" for index in range(10)))
    photos = tmp_path / "photos"
    photos.mkdir()
    for index, colour in enumerate(np.random.default_rng(1).integers(0, 256, (40, 3))):
        Image.new("RGB", (8, 8), tuple(colour)).save(photos / f"{index}.png")
    for result in octet.json("classify", model, photos):
        folder = photos / f"class{result['top'][0]['index']}"
        folder.mkdir(exist_ok=True)
        os.rename(result["file"], folder / os.path.basename(result["file"]))

    out = tmp_path / "int8.onnx"
    command = ("quantize", model, "--calibration", photos, "-o", out, "--max-drop", 0.1)
    assert "--labels" in octet(*command, status=2).stderr
    assert list(octet.json(*command, "--labels", labels)["float_layers"]) == ["fragile"]
    assert octet.json("eval", out, "--data", photos, "--labels", labels)["top1"] >= 0.9
