"""Models as PyTorch's two exporters write them, with PyTorch's own outputs to compare against."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.paths import CACHE, cached
from bench.zoo import samples
from bench.zoo.samples import Array, Feeds

EXPORT_BATCH = 2


@dataclass(frozen=True)
class Variant:
    dynamo: bool  # The current exporter; otherwise the legacy, TorchScript one.
    dynamic_batch: bool

    def __str__(self) -> str:
        exporter = "dynamo" if self.dynamo else "legacy"
        return f"{exporter}-{'dynamic' if self.dynamic_batch else 'fixed'}"


DYNAMO_DYNAMIC = Variant(dynamo=True, dynamic_batch=True)
LEGACY_FIXED = Variant(dynamo=False, dynamic_batch=False)
ALL_VARIANTS = (LEGACY_FIXED, Variant(False, True), Variant(True, False), DYNAMO_DYNAMIC)
# For files of hundreds of megabytes: each exporter and each kind of batch, once.
TWO_VARIANTS = (LEGACY_FIXED, DYNAMO_DYNAMIC)


@dataclass(frozen=True)
class Network:
    name: str
    shapes: Sequence[tuple[int, ...]] = ((3, 224, 224),)  # Of each input, without the batch.
    builder: str | None = None  # A name in networks.py; by default torchvision's classifier.
    takes_tokens: bool = False
    variants: Sequence[Variant] = ALL_VARIANTS

    def feeds(self, batch: int = 1) -> Feeds:
        return {
            f"input_{index}": self._sample((batch, *shape), seed=index + 1)
            for index, shape in enumerate(self.shapes)
        }

    def file(self, variant: Variant = DYNAMO_DYNAMIC) -> Path:
        path = CACHE / "models" / f"{self.name}.{variant}.onnx"
        return cached(path, functools.partial(self._export, variant))

    def pytorch_outputs(self, batch: int) -> list[Array]:
        path = CACHE / "models" / f"{self.name}.outputs-{batch}.npz"
        with np.load(cached(path, functools.partial(self._save_outputs, batch))) as arrays:
            return list(arrays.values())

    def _sample(self, shape: tuple[int, ...], seed: int) -> Array:
        if self.takes_tokens:
            return np.random.default_rng(seed).integers(1000, size=shape)
        if len(shape) == 4 and shape[1] == 3:
            return samples.images(shape[0], shape[2], seed)
        return samples.noise(shape, seed)

    def tensors(self, batch: int) -> tuple[Any, ...]:
        import torch

        return tuple(torch.from_numpy(array) for array in self.feeds(batch).values())

    def _save_outputs(self, batch: int, path: Path) -> None:
        import torch

        with torch.no_grad():
            outputs = _module(self)(*self.tensors(batch))
        np.savez(path, *(outputs if isinstance(outputs, tuple) else [outputs]))

    def _export(self, variant: Variant, path: Path) -> None:
        import torch

        names = list(self.feeds())
        options: dict[str, Any] = {"input_names": names, "dynamo": variant.dynamo, "verbose": False}
        if variant.dynamic_batch and variant.dynamo:
            options["dynamic_shapes"] = tuple({0: "batch"} for _ in names)
        elif variant.dynamic_batch:
            options["dynamic_axes"] = {name: {0: "batch"} for name in names}
        torch.onnx.export(_module(self), self.tensors(EXPORT_BATCH), path, **options)


@functools.lru_cache(maxsize=1)
def _module(network: Network) -> Any:
    import torch

    from bench.zoo import networks, seeding

    if network.builder is None:
        return seeding.classifier(network.name, network.shapes[0][-1])
    torch.manual_seed(0)
    module = getattr(networks, network.builder)()
    seeding.settle_batch_norms(module, *network.tensors(8))
    return module


NETWORKS = (
    Network("mnist", ((1, 28, 28),), "mnist"),
    Network("prelu", ((16, 56, 56),), "prelu"),
    Network("softsign", ((64, 256),), "softsign"),
    Network("embeddings", ((128,),), "embeddings", takes_tokens=True),
    Network("concat", ((16, 56, 56), (8, 56, 56)), "Concat"),
    Network("permute", ((32, 56, 56),), "Permute"),
    Network("split_concat", ((16, 56, 56),), "SplitConcat"),
    Network("several_io", ((3, 64, 64), (16,)), "SeveralInputsAndOutputs"),
    Network("lstm", ((32,),), "lstm", takes_tokens=True),
    Network("gru", ((32,),), "gru", takes_tokens=True),
    Network("super_resolution", ((1, 112, 112),), "super_resolution"),
    Network("dcgan_generator", ((100, 1, 1),), "dcgan_generator"),
    Network("dcgan_discriminator", ((3, 64, 64),), "dcgan_discriminator"),
    Network("srresnet", ((3, 32, 32),), "srresnet"),
    Network("squeezenet1_1"),
    Network("resnet18"),
    Network("mobilenet_v2"),
    Network("mobilenet_v3_large"),
    Network("shufflenet_v2_x1_0"),
    Network("efficientnet_b0"),
    Network("googlenet"),
    Network("resnet50"),
    Network("ssdlite", ((3, 320, 320),), "SsdLite"),
    Network("inception_v3", ((3, 299, 299),)),
    Network("densenet121"),
    Network("vit_b_16", builder="VisionTransformer", variants=TWO_VARIANTS),
    *(
        Network(name, variants=TWO_VARIANTS)
        for name in ("alexnet", "resnext101_32x8d", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn")
    ),
)
