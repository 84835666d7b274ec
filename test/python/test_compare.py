"""`octet compare`: its figures, its layers and its page."""

import accuracy_models as models
import numpy as np
import pytest
from accuracy_models import inputs, save_samples
from onnxruntime import quantization


def quantize_with_onnxruntime(model, out, items, form):
    class Reader:
        remaining = iter(items)

        def get_next(self):
            return next(({"x": item[None]} for item in self.remaining), None)

    quantization.quantize_static(
        model,
        out,
        Reader(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )
    return out


@pytest.fixture
def data(tmp_path):
    return save_samples(tmp_path / "data", inputs(32, 1))


def test_the_figures_are_as_defined(octet, data, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    out = quantize_with_onnxruntime(model, tmp_path / "int8.onnx", inputs(32, 1), "QDQ")
    result = octet.json("compare", model, out, "--data", data)

    a, b = (octet.run(file, {"x": inputs(32, 1)})[0].astype(float) for file in (model, out))
    p, q = (x - np.log(np.exp(x).sum(axis=1, keepdims=True)) for x in (a, b))
    changed = np.flatnonzero(a.argmax(axis=1) != b.argmax(axis=1))
    assert result["mean_kl"] == pytest.approx((np.exp(p) * (p - q)).sum(axis=1).mean(), rel=1e-3)
    assert result["sqnr_db"] == pytest.approx(
        10 * np.log10(np.sum(a**2) / np.sum((a - b) ** 2)), abs=0.01
    )
    assert result["top1_agreement"] == 1 - len(changed) / 32
    assert [sample["file"] for sample in result["changed"]] == [
        str(data / f"{index:05}.npy") for index in changed
    ]


def test_a_model_agrees_with_itself(octet, data, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    result = octet.json("compare", model, model, "--data", data)
    assert (result["top1_agreement"], result["mean_kl"], result["sqnr_db"]) == (1, 0, 200)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("tool", ["octet", "onnxruntime"])
def test_the_worst_layer_is_found_whoever_wrote_the_file(octet, data, tmp_path, tool, form):
    model, out = models.one_bad_layer(tmp_path / "m.onnx"), tmp_path / "int8.onnx"
    if tool == "octet":
        flags = ("--format", form.lower(), "--all-int8")
        octet("quantize", model, "--calibration", data, "-o", out, *flags)
    else:
        quantize_with_onnxruntime(model, out, inputs(32, 1), form)
    layers = {x["name"]: x for x in octet.json("compare", model, out, "--data", data)["layers"]}
    assert list(layers) == ["first", "fragile", "third", "y"]
    assert layers["fragile"]["alone_sqnr_db"] < 10
    assert layers["fragile"]["effect"] > 0.5
    assert layers["first"]["alone_sqnr_db"] > 25
    assert layers["third"]["alone_sqnr_db"] > layers["third"]["sqnr_db"] + 5
    assert all(layer["provider"] == "int8" for layer in layers.values())
    text = octet("compare", model, out, "--data", data).stdout
    assert text.split("input\n")[1].split()[0] == "fragile"


def test_a_transposed_convolution_is_measured(octet, data, tmp_path):
    net, out = models.Net(), tmp_path / "int8.onnx"
    x = net.node("ConvTranspose", "up", "x", net.weights(3, 8, 2, 2), strides=[2, 2])
    net.classify(net.conv("after", net.node("Relu", "relu", x), net.weights(8, 8, 1, 1)), 8)
    model = net.save(tmp_path / "m.onnx")
    octet("quantize", model, "--calibration", data, "-o", out)
    layer = octet.json("compare", model, out, "--data", data)["layers"][0]
    assert (layer["op"], layer["provider"]) == ("ConvTranspose", "int8")
    assert 20 < layer["sqnr_db"] < 60


def test_models_that_differ_are_refused(octet, data, tmp_path):
    first = models.uneven_channels(tmp_path / "a.onnx")
    second = models.transformer_block(tmp_path / "b.onnx")
    assert (
        "output 'y' has shape" in octet("compare", first, second, "--data", data, status=1).stderr
    )


def test_the_report_does_not_replace_a_model(octet, data, tmp_path):
    model = models.uneven_channels(tmp_path / "m.onnx")
    before = model.read_bytes()
    octet("compare", model, model, "--data", data, "--report", model, status=2)
    assert model.read_bytes() == before
    nowhere = ("--report", tmp_path / "missing" / "report.html")
    assert "no folder" in octet("compare", model, model, "--data", data, *nowhere, status=1).stderr
