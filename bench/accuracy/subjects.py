"""The pretrained models, and the photographs as each of them wants them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


def _export(model: Any, path: Path) -> None:
    import torch

    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["input"],
        output_names=["logits"],
        opset_version=20,
        dynamo=False,
    )


def _export_vit(path: Path) -> None:
    from transformers import ViTForImageClassification

    name = "google/vit-base-patch16-224"
    _export(ViTForImageClassification.from_pretrained(name, attn_implementation="eager"), path)


def _export_mobilenet_v3(path: Path) -> None:
    """timm's weights, whose channels differ far more in size than torchvision's, in torchvision's
    network of the same layers."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision.models import mobilenet_v3_small

    weights = load_file(
        hf_hub_download("timm/mobilenetv3_small_100.lamb_in1k", "model.safetensors")
    )
    blocks = {".".join(name.split(".")[:3]) for name in weights if name.startswith("blocks.")}
    gate = ["se.conv_reduce", "se.conv_expand"]
    first = ["conv_dw", "bn1", *gate, "conv_pw", "bn2"]
    others = ["conv", "conv_pw", "bn1", "conv_dw", "bn2", *gate, "conv_pwl", "bn3"]
    names = ["conv_stem", "bn1"]
    for index, block in enumerate(sorted(blocks)):
        names += [f"{block}.{part}" for part in (others if index else first)]
    names = [name for name in [*names, "conv_head", "classifier"] if f"{name}.weight" in weights]

    model = mobilenet_v3_small(norm_layer=torch.nn.BatchNorm2d)
    modules = [module for module in model.modules() if hasattr(module, "weight")]
    for name, module in zip(names, modules, strict=True):
        for key, tensor in module.state_dict().items():
            tensor.copy_(weights[f"{name}.{key}"].reshape(tensor.shape))
    _export(model, path)


SUBJECTS = (
    _given("squeezenet1_1"),
    _given("mobilenet_v2"),
    Subject(
        "mobilenet_v3_small",
        lambda: cached(RESULTS / "mobilenet_v3_small.onnx", _export_mobilenet_v3),
    ),
    _timm_resnet("resnet18"),
    _timm_resnet("resnet50"),
    Subject("vit_b_16", lambda: cached(RESULTS / "vit_b_16.onnx", _export_vit), VIT, True),
)
