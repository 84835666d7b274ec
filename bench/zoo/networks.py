"""PyTorch modules for the exported-model suite that torchvision does not have ready."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


def mnist() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(10, 20, 5), nn.Dropout2d(), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(50, 10), nn.LogSoftmax(dim=1)),
    )


def super_resolution() -> nn.Module:
    """Sub-pixel convolution (Shi et al., 2016), enlarging three times."""
    return nn.Sequential(
        *(nn.Conv2d(1, 64, 5, padding=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(64, 32, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 9, 3, padding=1), nn.PixelShuffle(3)),
    )


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def srresnet() -> nn.Module:
    """SRResNet (Ledig et al., 2017), enlarging four times."""

    def conv_norm() -> nn.Module:
        return nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64))

    def enlarge() -> nn.Module:
        return nn.Sequential(nn.Conv2d(64, 256, 3, padding=1), nn.PixelShuffle(2), nn.PReLU())

    blocks = [Residual(conv_norm(), nn.PReLU(64), conv_norm()) for _ in range(16)]
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 9, padding=4), nn.PReLU()),
        Residual(*blocks, conv_norm()),
        *(enlarge(), enlarge(), nn.Conv2d(64, 3, 9, padding=4)),
    )


def dcgan_generator() -> nn.Module:
    layers = [nn.ConvTranspose2d(100, 512, 4, bias=False)]
    for width, narrower in ((512, 256), (256, 128), (128, 64), (64, 3)):
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
        layers.append(nn.ConvTranspose2d(width, narrower, 4, 2, 1, bias=False))
    return nn.Sequential(*layers, nn.Tanh())


def dcgan_discriminator() -> nn.Module:
    layers = [nn.Conv2d(3, 64, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
    for width in (128, 256, 512):
        layers.append(nn.Conv2d(width // 2, width, 4, 2, 1, bias=False))
        layers += [nn.BatchNorm2d(width), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten(0))


def prelu() -> nn.Module:
    per_channel = nn.PReLU(16)
    nn.init.uniform_(per_channel.weight, -0.5, 0.5)
    return nn.Sequential(per_channel, nn.Conv2d(16, 16, 3), nn.PReLU())


def softsign() -> nn.Module:
    return nn.Sequential(nn.Linear(256, 256), nn.Softsign())


def embeddings() -> nn.Module:
    return nn.Sequential(nn.Embedding(1000, 64), nn.Linear(64, 8), nn.Sigmoid())


class Concat(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([torch.cat([x, y, x], dim=1), torch.cat([y, x, x], dim=1)], dim=-1)


class Permute(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(2, 3, 0, 1)


class SplitConcat(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(5, 7, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = x.split([3, 5, 8], dim=1)
        return torch.cat([third, self.conv(second), first], dim=1)


class SeveralInputsAndOutputs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 32, 3)
        self.gate = nn.Linear(16, 32)

    def forward(self, image: Tensor, condition: Tensor) -> tuple[Tensor, ...]:
        gated = functional.relu(self.conv(image)) * self.gate(condition)[:, :, None, None]
        pooled = gated.mean(dim=(2, 3))
        enlarged = functional.interpolate(gated, scale_factor=2, mode="bilinear")
        return enlarged, pooled.softmax(dim=1), pooled.argmax(dim=1)


class Tagger(nn.Module):
    """Labels each token with a two-layer bidirectional recurrent network."""

    def __init__(self, cell: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(1000, 128)
        self.recurrent = cell(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.labels = nn.Linear(512, 20)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.labels(self.recurrent(self.embedding(tokens))[0])


def lstm() -> nn.Module:
    return Tagger(nn.LSTM)


def gru() -> nn.Module:
    return Tagger(nn.GRU)


class SsdLite(nn.Module):
    """SSD on MobileNetV3, as it is usually deployed: box offsets and scores, before suppression."""

    def __init__(self) -> None:
        super().__init__()
        detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        self.backbone = detector.backbone
        self.head = detector.head

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.head(list(self.backbone(image).values()))
        return predictions["bbox_regression"], predictions["cls_logits"].softmax(dim=-1)


class VisionTransformer(nn.Module):
    """ViT-B/16 with its pretrained weights."""

    def __init__(self) -> None:
        from transformers import ViTForImageClassification

        super().__init__()
        self.model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image).logits
