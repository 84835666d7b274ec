"""`octet classify` and `octet eval`."""

import json
import os

import numpy as np
import pytest
from image_models import COLOURS, PHOTOGRAPH, colour_classifier, identity
from PIL import Image

LABELS = "n00000001 red, scarlet\nn00000002 leaf green\nn00000003 blue\n"


@pytest.fixture
def model(tmp_path):
    return colour_classifier(tmp_path / "colours.onnx")


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.txt").write_text(LABELS)
    return tmp_path / "labels.txt"


@pytest.fixture
def paint(tmp_path):
    def write(name, colour):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), COLOURS[colour]).save(path, "PNG")
        return path

    return write


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("shape", [("N", 3, 32, 32), (1, 32, 32, 3), (4, 3, 32, 32)])
def test_probabilities_take_softmax_once(octet, tmp_path, labels, paint, shape, softmax):
    model = colour_classifier(tmp_path / "m.onnx", shape, softmax)
    image = paint("a.png", "green")
    [result] = octet.json("classify", model, image, "--labels", labels, "--top", 2)
    scores = np.exp(
        (np.array(COLOURS["green"]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    )
    expected = scores / scores.sum()
    assert result == {
        "file": str(image),
        "top": [
            {"index": 1, "label": "leaf green", "probability": pytest.approx(expected[1], 1e-4)},
            {"index": 2, "label": "blue", "probability": pytest.approx(expected[2], 1e-4)},
        ],
    }


@pytest.mark.parametrize("threads", [1, 3])
def test_results_keep_the_order_of_the_arguments(octet, model, paint, threads):
    order = [2, 0, 1, 1, 0, 2, 0]
    images = [paint(f"{9 - i}.png", list(COLOURS)[colour]) for i, colour in enumerate(order)]
    results = octet.json("classify", model, *images, "--threads", threads)
    assert [result["top"][0]["index"] for result in results] == order


def test_text_names_the_file_and_the_classes(octet, model, labels, paint):
    lines = octet("classify", model, paint("a.png", "red"), "--labels", labels).stdout.splitlines()
    assert lines[0].endswith("a.png")
    assert lines[1].endswith("%  red, scarlet")
    assert len(lines) == 4


def test_odd_names_stay_text(octet, model, tmp_path, paint):
    name = 'say "hi" \\ \x1b[2J'
    (tmp_path / "odd.json").write_text(json.dumps([name, "b", "c"]))
    arguments = ("classify", model, "--labels", tmp_path / "odd.json")
    [result] = octet.json(*arguments, paint(os.fsdecode(b"caf\xe9.png"), "red"))
    assert result["top"][0]["label"] == name
    assert "\x1b" not in octet(*arguments, paint("a.png", "red")).stdout


def test_an_unreadable_argument_fails_after_the_rest_are_shown(octet, model, paint):
    done = octet("classify", model, "missing.png", paint("a.png", "red"), "--json", status=1)
    assert "missing.png" in done.stderr
    assert len(json.loads(done.stdout)) == 1


def test_a_corrupt_image_in_a_folder_is_named_and_counted(octet, model, tmp_path, paint):
    paint("photos/deep/été 1.PNG", "blue")
    (tmp_path / "photos/bad.jpg").write_bytes(b"\xff\xd8")
    done = octet("classify", model, tmp_path / "photos", "--json")
    assert [result["top"][0]["index"] for result in json.loads(done.stdout)] == [2]
    assert "bad.jpg" in done.stderr
    assert "skipped 1 of 2" in done.stderr


def test_quantize_names_and_counts_a_corrupt_image(octet, model, tmp_path, paint):
    for colour in COLOURS:
        paint(f"photos/{colour}.png", colour)
    (tmp_path / "photos/bad.jpg").write_bytes(b"\xff\xd8")
    done = octet("quantize", model, "--calibration", tmp_path / "photos", "-o", tmp_path / "q.onnx")
    assert done.stderr.count("bad.jpg") == 1
    assert "skipped 1 of 4" in done.stderr


def test_labels_may_come_from_a_pipe(octet, model, paint):
    arguments = ("classify", model, paint("a.png", "blue"), "--labels", "/dev/stdin", "--json")
    [result] = json.loads(octet(*arguments, input="2: sky\n0: rose\n1: leaf\n").stdout)
    assert result["top"][0]["label"] == "sky"


def test_a_wrong_count_of_labels_gives_both_numbers(octet, model, labels):
    labels.write_text("background\n" + LABELS)
    done = octet("classify", model, PHOTOGRAPH, "--labels", labels, status=1)
    assert "4 labels" in done.stderr
    assert "3 classes" in done.stderr


@pytest.mark.parametrize(("shape", "cause"), [((1, 10), "NCHW"), ((1, 3, 8, 8), "classes")])
def test_a_model_of_another_kind_is_refused(octet, tmp_path, shape, cause):
    done = octet("classify", identity(tmp_path / "m.onnx", shape), PHOTOGRAPH, status=1)
    assert cause in done.stderr


def test_eval_matches_folders_by_wnid_or_name(octet, model, labels, tmp_path, paint):
    paint("data/n00000003/a.JPEG", "blue")
    paint("data/n00000003/mislabelled.png", "red")
    paint("data/Leaf_Green/more/b.png", "green")
    paint("data/scarlet/c.png", "red")
    paint("data/.ipynb_checkpoints/d.png", "red")
    for stray in (
        ".DS_Store",
        "README.md",
        "scarlet/Thumbs.db",
        "scarlet/._c.png",
        "scarlet/x.png",
    ):
        (tmp_path / "data" / stray).write_text("stray")
    (tmp_path / "data/scarlet/loop").symlink_to(tmp_path / "data")
    assert octet.json("eval", model, "--data", f"{tmp_path}/data/", "--labels", labels) == {
        "top1": 0.75,
        "top5": 1,
        "images": 4,
        "classes": 3,
        "skipped": [str(tmp_path / "data/scarlet/x.png")],
    }


@pytest.mark.parametrize(
    ("image", "names", "cause"),
    [
        ("purple/a.png", LABELS, "'purple' matches no label"),
        ("n00000001/a.png", "a\nb\nc", "no WordNet ids"),
        ("crane/a.png", "crane\nb\ncrane", "class 0 (crane) and class 2"),
        ("a.png", LABELS, "no class folders"),
    ],
)
def test_eval_never_guesses_a_class(octet, model, labels, tmp_path, paint, image, names, cause):
    paint(f"data/{image}", "red")
    labels.write_text(names)
    done = octet("eval", model, "--data", tmp_path / "data", "--labels", labels, status=1)
    assert cause in done.stderr


def test_a_pretrained_model_recognises_the_uniform(octet, test_data):
    model = test_data("models/pretrained/mobilenet_v2.onnx")
    labels = test_data("imagenet/synset_words.txt")
    [result] = octet.json("classify", model, PHOTOGRAPH, "--labels", labels)
    assert "military uniform" in [guess["label"] for guess in result["top"][:2]]
