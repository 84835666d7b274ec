"""Vision models that are no classifiers, each with its own measure."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy import measures
from bench.accuracy.subjects import RESULTS, TORCHVISION, Recipe, Subject, test_data
from bench.paths import cached


@dataclass(frozen=True, kw_only=True)
class Stretched(Recipe):
    """Some photographs, spread evenly over the split, stretched to `resize` and not cropped."""

    resize: tuple[int, int]
    counts: tuple[int, int]
    """For calibration and for validation."""
    bgr: bool = False
    lettered: bool = False
    """Whether to write words on them, since few of the photographs hold any."""

    def folder(self, split: str) -> Path:
        count = self.counts[split == "validation"]

        def make(folder: Path) -> None:
            from PIL import Image

            files = sorted((test_data() / "imagenet" / split).rglob("*"))
            images = [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png")]
            random = np.random.default_rng(split == "validation")
            folder.mkdir()
            for index, file in enumerate(images[:: max(1, len(images) // count)][:count]):
                image = Image.open(file).convert("RGB")
                image = image.resize(self.resize[::-1], Image.Resampling.BILINEAR)
                if self.lettered:
                    _write_words(image, random)
                pixels = np.asarray(image)[..., :: -1 if self.bgr else 1]
                tensor = ((pixels / 255 - self.mean) / self.std).transpose(2, 0, 1)[None]
                np.save(folder / f"{index:05}.npy", np.ascontiguousarray(tensor, np.float32))

        return cached(RESULTS / f"{self.name}-{split}-{count}", make)


def _write_words(image: Any, random: np.random.Generator) -> None:
    from PIL import ImageDraw

    for top in range(0, image.height - 40, 64):
        word = "".join(random.choice(list(string.ascii_letters), random.integers(4, 12)))
        place = int(random.integers(image.width // 2)), top + int(random.integers(24))
        colour = str(random.choice(["black", "white", "yellow"]))
        ImageDraw.Draw(image).text(place, word, colour, font_size=int(random.integers(16, 36)))


@dataclass(frozen=True)
class Task:
    subject: Subject
    measured: str
    measure: Callable[[measures.Runs, measures.Runs], measures.Figure]


def _third_party(name: str) -> Callable[[], Path]:
    return lambda: test_data() / "models" / "third-party" / f"{name}.onnx"


def _exported(repository: str, kind: str, side: int, outputs: list[str]) -> Callable[[], Path]:
    def export(path: Path) -> None:
        import torch
        import transformers

        model = getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")
        forward = model.forward
        model.forward = lambda pixels: tuple(map(forward(pixels).get, outputs))
        example = (torch.zeros(1, 3, side, side),)
        names: dict[str, Any] = {"input_names": ["input"], "output_names": outputs}
        torch.onnx.export(model.eval(), example, path, opset_version=20, dynamo=False, **names)

    return lambda: cached(RESULTS / f"{Path(repository).name}.onnx", export)


def _recipe(name: str, size: tuple[int, int], counts: tuple[int, int], **rest: Any) -> Stretched:
    rest = {"mean": TORCHVISION.mean, "std": TORCHVISION.std} | rest
    return Stretched(name=name, resize=size, counts=counts, **rest)


BOXES = "IoU of boxes (kept, +new)"
TASKS = (
    Task(
        Subject(
            "yunet",
            _third_party("yunet_2023mar"),
            _recipe("yunet", (320, 320), (128, 500), mean=(0,), std=(1 / 255,), bgr=True),
        ),
        BOXES,
        measures.box_iou(measures.yunet_candidates),
    ),
    Task(
        Subject(
            "ultraface",
            _third_party("ultraface_version-RFB-320"),
            _recipe("ultraface", (240, 320), (128, 500), mean=(127 / 255,), std=(128 / 255,)),
        ),
        BOXES,
        measures.box_iou(measures.ultraface_candidates),
    ),
    Task(
        Subject(
            "ppocr_det",
            _third_party("ppocr_mobile_v2_det"),
            _recipe("ppocr", (320, 320), (64, 100), bgr=True, lettered=True),
        ),
        "IoU of masks",
        measures.mask_iou,
    ),
    Task(
        Subject(
            "detr",
            _exported(
                "facebook/detr-resnet-50", "DetrForObjectDetection", 480, ["logits", "pred_boxes"]
            ),
            _recipe("detr", (480, 480), (32, 50)),
            transformer=True,
        ),
        BOXES,
        measures.box_iou(measures.detr_candidates),
    ),
    Task(
        Subject(
            "dinov2",
            _exported("facebook/dinov2-small", "Dinov2Model", 224, ["pooler_output"]),
            _recipe("dinov2", (224, 224), (64, 100)),
            transformer=True,
        ),
        "Mean cosine (worst)",
        measures.cosine,
    ),
)
