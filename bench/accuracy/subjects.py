"""The pretrained models, and the photographs as each of them wants them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.paths import CACHE, cached

Array = NDArray[np.float32]
RESULTS = CACHE / "accuracy"


def test_data() -> Path:
    if "OCTET_TEST_DATA" not in os.environ:
        raise SystemExit("set OCTET_TEST_DATA to a folder laid out as docs/accuracy.md describes")
    return Path(os.environ["OCTET_TEST_DATA"])


@dataclass(frozen=True)
class Recipe:
    """Bilinear resize, centre crop to 224, and normalisation."""

    name: str
    resize: int | tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    validation_stride: int = 1

    def folder(self, split: str) -> Path:
        """One .npy file for each image of the split, so that every tool sees the same numbers."""

        def make(folder: Path) -> None:
            from PIL import Image
            from torchvision import transforms

            steps = [transforms.Resize(self.resize), transforms.CenterCrop(224)]
            steps += [transforms.ToTensor(), transforms.Normalize(self.mean, self.std)]
            transform = transforms.Compose(steps)
            files = sorted((test_data() / "imagenet" / split).rglob("*"))
            images = [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png")]
            if not images:
                raise SystemExit(f"there are no images in {test_data() / 'imagenet' / split}")
            folder.mkdir()
            stride = self.validation_stride if split == "validation" else 1
            for index, file in enumerate(images[::stride]):
                tensor = transform(Image.open(file).convert("RGB"))
                np.save(folder / f"{index:05}.npy", tensor.numpy()[None])

        return cached(RESULTS / f"{self.name}-{split}", make)

    def tensors(self, split: str) -> list[Path]:
        return sorted(self.folder(split).iterdir())


TORCHVISION = Recipe("torchvision", 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
VIT = Recipe("vit", (224, 224), (0.5,) * 3, (0.5,) * 3, validation_stride=4)


@dataclass(frozen=True)
class Subject:
    """A float model with one input, named "input"."""

    name: str
    file: Callable[[], Path]
    recipe: Recipe = TORCHVISION
    transformer: bool = False


def _given(name: str) -> Subject:
    return Subject(name, lambda: test_data() / "models" / "pretrained" / f"{name}.onnx")


def _timm_resnet(name: str) -> Subject:
    def file() -> Path:
        from tools.timm_resnet import cached_resnet

        return cached_resnet(f"timm/{name}.a1_in1k")

    return Subject(name, file)


def _export_vit(path: Path) -> None:
    import torch
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation="eager"
    )
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["input"],
        output_names=["logits"],
        opset_version=20,
        dynamo=False,
    )


SUBJECTS = (
    _given("squeezenet1_1"),
    _given("mobilenet_v2"),
    _timm_resnet("resnet18"),
    _timm_resnet("resnet50"),
    Subject("vit_b_16", lambda: cached(RESULTS / "vit_b_16.onnx", _export_vit), VIT, True),
)
