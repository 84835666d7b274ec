"""Seeded weights that behave like trained ones: no signal dies out or explodes."""

import torch
import torchvision
from torch import nn

from bench.zoo import dense_networks, samples

WEIGHTED = (nn.Conv2d, nn.Linear)


def settle_batch_norms(model: nn.Module, *inputs: torch.Tensor) -> None:
    """Gives each BatchNorm its own affine parameters and the statistics of `inputs`."""
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            # A deep random network with centred activations amplifies rounding noise until its
            # outputs mean nothing. A positive shift keeps it out of that chaotic regime.
            norm.weight.uniform_(0.5, 1.0)
            norm.bias.uniform_(0.3, 1.3).mul_(norm.weight)
            norm.momentum = 1.0
            norm.train()
        if norms:
            model(*inputs)
    model.eval()


def _centre_logits(model: nn.Module, images: torch.Tensor) -> None:
    """Rescales the last layer so that the image, not the bias, decides the class."""
    last = [layer for layer in model.modules() if isinstance(layer, WEIGHTED)][-1]
    outputs: list[torch.Tensor] = []
    with last.register_forward_hook(lambda _, __, y: outputs.append(y.clone())), torch.no_grad():
        model(images)
        per_class = outputs[0].transpose(0, 1).flatten(1)
        gain = 2 / per_class.std(dim=1).mean()
        assert last.bias is not None
        last.weight.mul_(gain)
        last.bias.sub_(per_class.mean(dim=1)).mul_(gain)


def classifier(name: str, size: int) -> nn.Module:
    """The torchvision architecture `name`, settled on images of `size` by `size` pixels."""
    torch.manual_seed(0)
    has_auxiliary_head = name in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if has_auxiliary_head else {}
    return _seeded(torchvision.models.get_model(name, **options), size)


def transformer(size: int) -> nn.Module:
    """A vision transformer with the sizes of DINOv2-small."""
    torch.manual_seed(0)
    sizes = {"num_layers": 12, "num_heads": 6, "hidden_dim": 384, "mlp_dim": 1536}
    return _seeded(torchvision.models.VisionTransformer(size, patch_size=14, **sizes), size)


def _seeded(model: nn.Module, size: int) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, WEIGHTED):
            nn.init.kaiming_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.1)
    images = torch.from_numpy(samples.images(4, size, seed=0))
    settle_batch_norms(model, images)
    _centre_logits(model, images)
    return model


def dense(builder: str, size: int) -> nn.Module:
    """The module of that name in dense_networks.py."""
    torch.manual_seed(0)
    model: nn.Module = getattr(dense_networks, builder)()
    settle_batch_norms(model, torch.from_numpy(samples.images(4, size, seed=0)))
    return model
