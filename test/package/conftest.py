"""Fixtures for the tests of what octet installs. `make test-package` runs them."""

import os
import shutil
import subprocess

import pytest
from image_models import ASSETS, COLOURS, PHOTOGRAPH, colour_classifier, pretrained
from PIL import Image
from text_models import WORDS, encoder
from tokenizers import Tokenizer, models, pre_tokenizers

from bench.paths import BUILD


@pytest.fixture(scope="session")
def shell():
    """Runs a command, which must succeed, and returns its output."""

    def run(*command, cwd=None, **environment):
        words = [str(word) for word in command]
        variables = os.environ | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(words, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, f"{words} gave {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="session")
def prefix(shell, tmp_path_factory):
    """An installed octet, moved after installing to show that it holds no absolute path."""
    folder = tmp_path_factory.mktemp("prefix")
    shell("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def resnet(workspace, test_data):
    """Adds resnet.onnx, photographs to calibrate on, and tabby.jpg. Gives the cats' classes."""
    (workspace / "resnet.onnx").symlink_to(pretrained("resnet18", test_data))
    (workspace / "few").mkdir()
    for name in ("astronaut", "coffee", "flower", "pagoda"):
        shutil.copy(ASSETS / f"{name}.jpg", workspace / "few")
    shutil.copy(ASSETS / "cat.jpg", workspace / "tabby.jpg")
    return range(281, 286)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A current folder outside the checkout, with the files that the docs speak of."""
    colour_classifier(tmp_path / "model.onnx", ("N", 3, 224, 224))
    (tmp_path / "labels.txt").write_text("\n".join(COLOURS))
    shutil.copy(PHOTOGRAPH, tmp_path / "cat.jpg")
    for name, colour in COLOURS.items():
        (tmp_path / "validation" / name).mkdir(parents=True)
        Image.new("RGB", (40, 30), colour).save(tmp_path / "validation" / name / "1.png")
    for copy in ("photos", "more", "classes"):
        shutil.copytree(tmp_path / "validation", tmp_path / copy)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def text_files(workspace):
    """Adds encoder.onnx and its tokenizer.json."""
    encoder(workspace / "encoder.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(workspace / "tokenizer.json"))
