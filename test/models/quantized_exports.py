"""Classifiers as PyTorch and NNCF quantize and export them, made on demand and cached.

PyTorch and NNCF take seconds to import, so they are imported only when a file is missing.
"""

import numpy as np
import onnx
from matplotlib import cbook
from PIL import Image

from bench.paths import CACHE, cached
from bench.zoo import samples

FOLDER = CACHE / "quantized"
MILITARY_UNIFORM = 652
PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}


def photograph(path, size=224):
    """An image as a batch of one, with the usual ImageNet preprocessing."""
    image = Image.open(path).convert("RGB")
    side = min(image.size) * 224 // 256
    left, top = (image.width - side) // 2, (image.height - side) // 2
    image = image.resize((size, size), Image.BILINEAR, (left, top, left + side, top + side))
    pixels = (np.asarray(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def grace_hopper(name):
    path = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return photograph(path, 299 if name == "inception_v3" else 224)


def calibration(name):
    image = grace_hopper(name)
    return np.concatenate([image, samples.images(1, image.shape[-1], seed=2)])


def _teach_photograph(model, name):
    """Points one class of a seeded network at the photograph's features.

    The top scores of random weights lie closer together than rounding noise, so that even two
    correct runtimes would disagree on the class.
    """
    import torch

    last = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1]
    seen = []
    with last.register_forward_hook(lambda _, x, y: seen.extend((*x, y))), torch.no_grad():
        model(torch.from_numpy(calibration(name)))
        (photo, other), logits = seen
        direction = photo - other
        last.weight[MILITARY_UNIFORM] = direction * 1.5 * logits[0].max() / direction.dot(direction)
        last.bias[MILITARY_UNIFORM] = -last.weight[MILITARY_UNIFORM].dot(other)


def _quantizable(name):
    """torchvision's quantizable twin of a classifier, with pretrained or else seeded weights."""
    import huggingface_hub
    import safetensors.torch
    import torchvision

    from bench.zoo import seeding

    if name in PRETRAINED:
        path = huggingface_hub.hf_hub_download(PRETRAINED[name], "model.safetensors")
        weights = safetensors.torch.load_file(path)
    else:
        weights = seeding.classifier(name, grace_hopper(name).shape[-1]).state_dict()
    has_auxiliary_head = name in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if has_auxiliary_head else {}
    model = torchvision.models.get_model(f"quantized_{name}", **options)
    for key, value in model.state_dict().items():
        weights.setdefault(key, value)
    model.load_state_dict(weights)
    if name not in PRETRAINED:
        _teach_photograph(model.eval(), name)
    return model.eval()


def _export(model, name, path):
    """Writes the model with a TopK on the end, and PyTorch's logits beside it."""
    import torch

    class WithTopK(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, image):
            logits = self.model(image)
            return logits, logits.topk(5).indices

    image = torch.from_numpy(grace_hopper(name))
    with torch.no_grad():
        np.save(path.with_suffix(".npy"), model(image).numpy())
    torch.onnx.export(WithTopK().eval(), (image,), path, input_names=["input"], dynamo=False)


def pytorch_logits(path):
    return np.load(path.with_suffix(".npy"))


def pytorch_static(name):
    """Eager-mode post-training quantization, with the default settings for x86."""

    def make(path):
        import torch
        from torch.ao import quantization

        model = _quantizable(name)
        model.fuse_model(is_qat=False)
        model.qconfig = quantization.get_default_qconfig("x86")
        quantization.prepare(model, inplace=True)
        with torch.no_grad():
            model(torch.from_numpy(calibration(name)))
        _export(quantization.convert(model), name, path)

    return cached(FOLDER / f"{name}.pytorch-static.onnx", make)


def pytorch_fake_quant(name):
    """A network prepared for quantization-aware training, with its observers run once."""

    def make(path):
        import torch
        from torch.ao import quantization

        model = _quantizable(name).train()
        model.fuse_model(is_qat=True)
        # Later versions use a fused observer, which the exporter cannot write.
        model.qconfig = quantization.get_default_qat_qconfig("x86", version=0)
        model = quantization.prepare_qat(model).eval()
        with torch.no_grad():
            model(torch.from_numpy(calibration(name)))
        _export(model.apply(quantization.disable_observer), name, path)

    return cached(FOLDER / f"{name}.pytorch-fake-quant.onnx", make)


def lone_fake_quant():
    def make(path):
        import torch

        class FakeQuant(torch.nn.Module):
            def forward(self, x):
                return torch.fake_quantize_per_tensor_affine(x, 0.02, 31, 0, 127)

        x = torch.from_numpy(grace_hopper(""))
        np.save(path.with_suffix(".npy"), FakeQuant()(x).numpy())
        torch.onnx.export(FakeQuant(), (x,), path, input_names=["input"], dynamo=False)

    return cached(FOLDER / "lone-fake-quant.onnx", make)


def nncf_onnx(name, source, images, preset):
    """The fp32 file `source` through NNCF's ONNX back end."""

    def make(path):
        import nncf

        model = onnx.load(source)
        dataset = nncf.Dataset([{model.graph.input[0].name: image[None]} for image in images])
        options = {"preset": nncf.QuantizationPreset(preset), "subset_size": len(images)}
        onnx.save(nncf.quantize(model, dataset, **options), path)

    return cached(FOLDER / f"{name}.nncf-{preset}.onnx", make)
