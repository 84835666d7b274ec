"""Real models as ONNX Runtime's optimizers, its builder and Optimum write them."""

import numpy as np
import onnx
import pytest

from bench.oracle import relative_error
from bench.zoo import fused, samples, streams
from bench.zoo.image_models import ImageModel
from bench.zoo.published import MiniLm


def operators(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def sentences(path):
    """A padded batch, in the types that the file takes."""
    inputs = onnx.load(path).graph.input
    types = {
        i.name: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in inputs
    }
    return {name: array.astype(types[name]) for name, array in MiniLm().feeds(3, 40).items()}


def without_padding(outputs, feeds):
    return [outputs[0] * feeds["attention_mask"][..., None].astype(outputs[0].dtype)]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_optimized_minilm(octet, oracle, precision, tolerance):
    model = fused.minilm(precision)
    assert {"Attention", "SkipLayerNormalization"} <= operators(model)
    feeds = sentences(model)
    expected = oracle(model, feeds)
    assert relative_error(octet.run(model, feeds), expected) < tolerance
    packed = octet.run(model, feeds, "--skip-padding")
    assert relative_error(packed, without_padding(expected, feeds)) < tolerance


def test_optimized_and_quantized_minilm(octet, oracle):
    """Roundings fall differently in each runtime, so both are measured from fp32."""
    model = fused.minilm("int8")
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators(model)
    feeds = sentences(model)
    exact = without_padding(oracle(fused.minilm(), feeds), feeds)
    allowed = 1.1 * relative_error(without_padding(oracle(model, feeds), feeds), exact)
    usual = without_padding(octet.run(model, feeds), feeds)
    for outputs in (usual, octet.run(model, feeds, "--skip-padding")):
        print(f"error {relative_error(outputs, exact):.3f}, allowed {allowed:.3f}")
        assert relative_error(outputs, exact) < allowed


def test_optimized_minilm_can_be_quantized(octet, oracle, tmp_path):
    model, int8 = fused.minilm(), tmp_path / "int8.onnx"
    assert octet.json("quantize", model, "--dynamic", "-o", int8)["quantized_layers"] >= 36
    onnx.checker.check_model(int8, full_check=True)
    feeds = sentences(model)
    for run in (octet.run, oracle):
        assert relative_error(run(int8, feeds), oracle(model, feeds)) < 0.2


def test_optimized_cnn(octet, oracle, assert_close, tmp_path):
    classifier, model = ImageModel("mobilenet_v2"), tmp_path / "optimized.onnx"
    fused.save_optimized(classifier.fp32(), model)
    assert "FusedConv" in operators(model)
    feeds = classifier.feeds()
    assert_close(octet.run(model, feeds), oracle(model, feeds))
    assert len(octet.steps(model)) == len(octet.steps(classifier.fp32()))


# With int8 activations, a rounding that falls the other way grows through the layers.
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int4", 0.1)])
def test_smollm2_from_the_builder(octet, oracle, precision, tolerance):
    model = fused.smollm2(precision)
    assert "GroupQueryAttention" in operators(model)
    names = [value.name for value in onnx.load(model, load_external_data=False).graph.output]
    pasts = [name.replace("present", "past_key_values") for name in names[1:]]
    tokens = np.array([[504, 3575, 282, 4649, 314, 7042, 30]])
    cache = [np.zeros((1, 3, 0, 64), np.float32)] * len(pasts)
    for start, stop in ((0, 6), (6, 7)):
        feeds = {"input_ids": tokens[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
        feeds |= dict(zip(pasts, cache, strict=True))
        expected = oracle(model, feeds)
        assert relative_error(octet.run(model, feeds), expected) < tolerance
        cache = expected[1:]


def test_whisper_with_its_merged_decoder(octet, oracle):
    encoder, decoder = (streams.whisper(part) for part in ("encoder_model", "decoder_model_merged"))
    clip = {"input_features": samples.noise((1, 80, 3000), seed=1) / 2}
    heard = oracle(encoder, clip)
    assert relative_error(octet.run(encoder, clip), heard) < 1e-3

    names = [value.name for value in onnx.load(decoder, load_external_data=False).graph.output]
    pasts = [name.replace("present", "past_key_values") for name in names[1:]]
    cache = [np.zeros((1, 6, 0, 64), np.float32)] * len(pasts)
    for cached, tokens in ((False, [50258, 50259, 50359]), (True, [50363])):
        feeds = {"input_ids": np.array([tokens]), "encoder_hidden_states": heard[0]}
        feeds |= dict(zip(pasts, cache, strict=True)) | {"use_cache_branch": np.array([cached])}
        expected = oracle(decoder, feeds)
        assert relative_error(octet.run(decoder, feeds), expected) < 1e-3
        cache = expected[1:]
