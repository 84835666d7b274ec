"""`make demo`, and the pretrained models that it writes as ONNX."""

import re
import sys

import pytest
from image_models import ASSETS, COLOURS, colour_classifier

from tools import demo
from tools.timm_mobilenet import ARCHITECTURES, cached_mobilenet
from tools.timm_resnet import DOWNLOAD_ERRORS

CATS, ESPRESSO = range(281, 286), [967]


def test_the_demo_ends_with_its_table(tmp_path, monkeypatch, capsys):
    colour_classifier(tmp_path / "colours.onnx", ("N", 3, 224, 224))
    (tmp_path / "labels.txt").write_text("\n".join(COLOURS))
    monkeypatch.chdir(tmp_path)
    arguments = ["--model", "colours.onnx", "--labels", "labels.txt", "--output", "out"]
    monkeypatch.setattr(sys, "argv", ["demo", *arguments])
    demo.main()
    header, cells = (re.split("  +", line) for line in capsys.readouterr().out.splitlines()[-2:])
    row = dict(zip(header, cells, strict=True))
    assert row["top-1 in fp32"].split()[1] == row["top-1 in int8"].split()[1] == "blue"
    assert int(row["agreement"].removesuffix("%")) > 80
    assert float(row["speed-up"].removesuffix("x")) > 0
    assert "<html" in (tmp_path / row["report"]).read_text()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_mobilenet_knows_a_cat_and_a_coffee(octet, architecture):
    [repository] = [name for name in demo.PRETRAINED if architecture in name]
    try:
        model = cached_mobilenet(repository)
    except DOWNLOAD_ERRORS:
        pytest.skip(f"needs {repository} from huggingface.co")
    results = octet.json("classify", model, ASSETS / "cat.jpg", ASSETS / "coffee.jpg")
    for result, classes in zip(results, (CATS, ESPRESSO), strict=True):
        assert result["top"][0]["index"] in classes
        assert sum(top["probability"] for top in result["top"] if top["index"] in classes) > 0.4
