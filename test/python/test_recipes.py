"""What the program says about the preprocessing that it uses."""

import json

import numpy as np
import onnx
import pytest
from image_models import COLOURS, PHOTOGRAPH, colour_classifier, identity, save_model
from onnx import TensorProto, helper
from PIL import Image


@pytest.fixture
def said(octet, tmp_path):
    """What preprocessing an image for a model prints on standard error."""
    output = tmp_path / "x.npy"
    return lambda model, *flags: octet("preprocess", model, PHOTOGRAPH, "-o", output, *flags).stderr


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for index, (name, colour) in enumerate(COLOURS.items()):
        Image.new("RGB", (30 + 10 * index, 40), colour).save(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


def segmenter(path, mask=None):
    """With `mask`, the shape of a second input as DETR has."""
    weights = {"w": np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)}
    inputs = {"pixel_values": ["N", 3, "h", "w"]}
    nodes = [helper.make_node("Conv", ["pixel_values", "w"], ["y"])]
    outputs = {"y": ["N", 8, "y", "x"]}
    if mask:
        inputs["pixel_mask"] = (TensorProto.INT64, mask)
        nodes.append(helper.make_node("Cast", ["pixel_mask"], ["kept"], to=TensorProto.FLOAT))
        outputs["kept"] = mask
    return save_model(path, nodes, inputs, outputs, weights)


def test_the_recipe_is_printed_with_its_source(said, tmp_path):
    model = colour_classifier(tmp_path / "m.onnx")
    assert said(model) == (
        "preprocessing (ImageNet's by default): bilinear resize to cover 36x36, crop 32x32, rgb, "
        "nchw, (pixel / 255 - 0.485,0.456,0.406) / 0.229,0.224,0.225\n"
    )
    flags = ("--resize", 32, "--resize-mode", "fit", "--fill", 114, "--filter", "opencv")
    assert "with flags): opencv resize to fit 32x32, crop 32x32, fill 114," in said(model, *flags)


def test_a_guess_is_called_one_unless_the_model_is_a_classifier(said, tmp_path):
    model = segmenter(tmp_path / "m.onnx")
    assert "warning: the preprocessing is only a guess" in said(model)
    assert "mean and std are only a guess" in said(model, "--resize", "32x48")
    assert "warning" not in said(model, "--resize", "32x48", "--mean", 0, "--std", 1)
    assert "cropped to 224x224" in said(model, "--resize", 640, "--mean", 0, "--std", 1)


@pytest.mark.parametrize(("width", "warns"), [(1000, False), (512, True)])
def test_an_embedding_is_not_taken_for_class_scores(said, tmp_path, width, warns):
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["y"]),
    ]
    shapes = ({"x": [1, 3, 2, 2]}, {"y": [1, width]})
    model = save_model(tmp_path / "m.onnx", nodes, *shapes, {"w": np.ones((12, width), "f4")})
    assert ("only a guess" in said(model)) == warns


def test_a_guess_is_still_one_after_quantize_has_stored_it(octet, said, tmp_path, photos):
    model, result = segmenter(tmp_path / "m.onnx"), tmp_path / "q.onnx"
    folders = ("--calibration", photos, "--validation", photos, "--method", "minmax")
    done = octet("quantize", model, *folders, "-o", result)
    assert done.stderr.count("preprocessing (") == done.stderr.count("only a guess") == 1
    assert "stored in the model" in said(result)
    assert "only a guess" in said(result)


def test_an_unknown_key_is_named_and_changes_nothing(said, tmp_path):
    recipe = json.dumps({"version": 1, "crop": 40, "Mean": 0.5, "multiple": 32})
    shape = (1, 3, "h", "w")
    (tmp_path / "recipe.json").write_text(recipe)
    stored = identity(tmp_path / "stored.onnx", shape, metadata={"octet.preprocessing": recipe})
    given = (identity(tmp_path / "m.onnx", shape), "--preprocessing", tmp_path / "recipe.json")
    for arguments, source in [((stored,), "'octet.preprocessing'"), (given, "recipe.json")]:
        text = said(*arguments)
        assert f"{source}: the key 'Mean' is unknown" in text
        assert "'multiple' has no effect" in text
        assert "crop 40x40, rgb, nchw, (pixel / 255 - 0.485," in text


@pytest.mark.parametrize("mask", [["N", "h", "w"], ["N", 64, 64]])
def test_detr_calibrates_on_images_of_their_own_shapes(octet, said, tmp_path, photos, mask):
    config = {"image_processor_type": "DetrImageProcessor", "size": 20, "max_size": 24}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, result = segmenter(tmp_path / "m.onnx", mask), tmp_path / "q.onnx"
    flags = ("--calibration", photos, "--preprocessing", tmp_path / "config.json")
    assert "guess" not in octet("quantize", model, *flags, "-o", result).stderr
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(result).graph.node}
    assert "resize to the bounds 20x24, no crop" in said(result)
