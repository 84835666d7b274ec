"""`--skip-padding`."""

import numpy as np
import onnxruntime
from image_models import colour_classifier
from text_models import encoder, padded_feed


def test_run_gives_the_kept_tokens_and_zeros(octet, tmp_path):
    model, feed = encoder(tmp_path / "encoder.onnx"), padded_feed()
    for name, value in feed.items():
        np.save(tmp_path / f"{name}.npy", value)
    inputs = [f"--input={name}={tmp_path / name}.npy" for name in feed]
    octet("run", model, *inputs, "--output-dir", tmp_path, "--skip-padding")
    [usual] = onnxruntime.InferenceSession(model).run(None, feed)
    expected = usual * feed["attention_mask"][:, :, None]
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, atol=1e-5)


def test_inspect_says_whether_padding_is_skipped(octet, tmp_path):
    flags = (encoder(tmp_path / "encoder.onnx"), "--shape", "input_ids=2x5")
    assert not octet.json("inspect", *flags)["padding"]["skipped"]
    result = octet.json("inspect", *flags, "--skip-padding")
    assert result["padding"] == {"skipped": True, "mask": "attention_mask", "reason": ""}
    assert ["PackedAttention"] in [step["ops"] for step in result["steps"]]
    text = octet("inspect", *flags, "--skip-padding").stdout
    assert "Padding is skipped where 'attention_mask' is 0" in text


def test_inspect_says_why_not(octet, tmp_path):
    flags = (colour_classifier(tmp_path / "colours.onnx"), "--skip-padding")
    reason = octet.json("inspect", *flags)["padding"]["reason"]
    assert "no input of shape [batch, tokens]" in reason
    assert f"Padding is not skipped: {reason}" in octet("inspect", *flags).stdout
