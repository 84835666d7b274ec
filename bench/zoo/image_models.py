"""The networks that take one image, in fp32 and as each tool quantizes them.

PyTorch and NNCF take seconds to import, so they are imported only when a file is missing.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.paths import BUILD, CACHE, cached, call_octet
from bench.zoo import samples
from bench.zoo.samples import Feeds

CLASSIFIERS = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "squeezenet1_1",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "googlenet",
    "resnext50_32x4d",
    "densenet121",
)
# Their builders in dense_networks.py.
DENSE = {"pyramid_detector": "PyramidDetector", "unet": "UNet", "deeplabv3": "DeepLab"}
TRANSFORMER = "vit_s_14"
CALIBRATION_IMAGES = 8


def quantize_with_onnxruntime(source: Path, target: Path, feeds: list[Feeds]) -> None:
    """Writes QDQ with u8 activations and per-channel s8 weights."""
    from onnxruntime import quantization

    class Reader:
        remaining = iter(feeds)

        def get_next(self) -> Feeds | None:
            return next(self.remaining, None)

    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
    )


@dataclass(frozen=True)
class ImageModel:
    """A torchvision classifier, one of `DENSE`, or `TRANSFORMER`; seeded, with a dynamic batch."""

    name: str
    size: int = 224

    def feeds(self, batch: int = 1) -> Feeds:
        return {"input": samples.images(batch, self.size, seed=1)}

    def fp32(self) -> Path:
        return cached(self._path(".onnx"), self._export)

    def onnxruntime_int8(self) -> Path:
        def make(path: Path) -> None:
            quantize_with_onnxruntime(self.fp32(), path, self._calibration())

        return cached(self._path(".ort-qdq.onnx"), make)

    def nncf_int8(self) -> Path:
        return cached(self._path(".nncf.xml"), self._quantize_with_nncf)

    def octet_int8(self) -> Path:
        path = self._path(".octet.onnx")
        if path.exists() and path.stat().st_mtime < (BUILD / "octet").stat().st_mtime:
            path.unlink()  # The quantizer may have changed.
        return cached(path, self._quantize_with_octet)

    def _path(self, suffix: str) -> Path:
        stem = self.name if self.size == 224 else f"{self.name}-{self.size}"
        return CACHE / "bench" / (stem + suffix)

    def _calibration(self) -> list[Feeds]:
        images = samples.images(CALIBRATION_IMAGES, self.size, seed=2)
        return [{"input": image[None]} for image in images]

    def _export(self, path: Path) -> None:
        import torch

        from bench.zoo import seeding

        if self.name in DENSE:
            module = seeding.dense(DENSE[self.name], self.size)
        elif self.name == TRANSFORMER:
            module = seeding.transformer(self.size)
        else:
            module = seeding.classifier(self.name, self.size)
        torch.onnx.export(
            module,
            (torch.from_numpy(self.feeds()["input"]),),
            path,
            input_names=["input"],
            output_names=["logits"],
            dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )

    def _quantize_with_nncf(self, path: Path) -> None:
        import nncf
        import openvino

        model = openvino.Core().read_model(self.fp32())
        model.reshape([1, 3, self.size, self.size])
        dataset = nncf.Dataset(self._calibration())
        quantized = nncf.quantize(model, dataset, subset_size=CALIBRATION_IMAGES)
        openvino.save_model(quantized, path, compress_to_fp16=False)

    def _quantize_with_octet(self, path: Path) -> None:
        def save_calibration(folder: Path) -> None:
            folder.mkdir()
            for index, feeds in enumerate(self._calibration()):
                np.save(folder / f"{index}.npy", feeds["input"])

        folder = cached(CACHE / "bench" / f"calibration-{self.size}", save_calibration)
        # Random weights would spend speed on the quality floor.
        call_octet("quantize", self.fp32(), "--calibration", folder, "--all-int8", "-o", path)
