"""PyTorch modules that detect objects or label every pixel."""

import itertools

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from bench.zoo.networks import Residual

CLASSES = 80
DISTANCE_BINS = 16


def conv_silu(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    return torchvision.ops.Conv2dNormActivation(
        inputs, outputs, size, stride, groups=groups, activation_layer=nn.SiLU
    )


class CrossStage(nn.Module):
    """Half of the channels pass through a residual block, and half go round it."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv_silu(inputs, outputs, 3 if stride > 1 else 1, stride)
        self.block = Residual(conv_silu(half, half, 3), conv_silu(half, half, 3))
        self.leave = conv_silu(3 * half, outputs)
        self.half_width = half

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).split(self.half_width, dim=1)
        return self.leave(torch.cat([first, second, self.block(second)], dim=1))


class PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = conv_silu(width, width // 2)
        self.leave = conv_silu(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.leave(torch.cat(levels, dim=1))


class PixelAttention(nn.Module):
    """Every pixel attends to every other, with the channels first."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.enter = nn.Conv2d(width, 2 * width, 1)
        self.leave = nn.Conv2d(width, width, 1)
        self.heads, self.key_size = heads, width // heads // 2

    def forward(self, x: Tensor) -> Tensor:
        size = self.key_size
        by_head = self.enter(x).view(x.shape[0], self.heads, 4 * size, -1)
        queries, keys, values = by_head.split([size, size, 2 * size], dim=2)
        weights = (queries.transpose(2, 3) @ keys * size**-0.5).softmax(dim=-1)
        return x + self.leave((values @ weights.transpose(2, 3)).reshape(x.shape))


class DetectionHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.distances = nn.Sequential(
            conv_silu(width, 64, 3), conv_silu(64, 64, 3), nn.Conv2d(64, 4 * DISTANCE_BINS, 1)
        )
        self.classes = nn.Sequential(
            *(conv_silu(width, width, 3, groups=width), conv_silu(width, CLASSES)),
            *(conv_silu(CLASSES, CLASSES, 3, groups=CLASSES), conv_silu(CLASSES, CLASSES)),
            nn.Conv2d(CLASSES, CLASSES, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.distances(x), self.classes(x)], dim=1).flatten(2)


class PyramidDetector(nn.Module):
    """A small detector with the kinds of blocks that YOLO11 has."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            conv_silu(3, 16, 3, 2), CrossStage(16, 32, 2), CrossStage(32, 64, 2)
        )
        self.middle = CrossStage(64, 128, 2)
        self.coarse = nn.Sequential(
            CrossStage(128, 256, 2), PoolingPyramid(256), PixelAttention(256, heads=4)
        )
        self.merge_middle = CrossStage(256 + 128, 128)
        self.merge_fine = CrossStage(128 + 64, 64)
        self.heads = nn.ModuleList(DetectionHead(width) for width in (64, 128, 256))
        self.mean_bin = nn.Conv2d(DISTANCE_BINS, 1, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        def join(small: Tensor, large: Tensor) -> Tensor:
            return torch.cat([functional.interpolate(small, scale_factor=2.0), large], dim=1)

        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.merge_middle(join(coarse, middle))
        fine = self.merge_fine(join(middle, fine))
        levels = zip(self.heads, (fine, middle, coarse), strict=True)
        anchors = torch.cat([head(level) for head, level in levels], dim=2)
        bins, classes = anchors.split([4 * DISTANCE_BINS, CLASSES], dim=1)
        odds = bins.view(image.shape[0], 4, DISTANCE_BINS, -1).transpose(1, 2).softmax(dim=1)
        return torch.cat([self.mean_bin(odds).flatten(1, 2), classes.sigmoid()], dim=1)


class UNet(nn.Module):
    """U-Net (Ronneberger et al., 2015), with padding and from 32 channels."""

    def __init__(self) -> None:
        def twice(inputs: int, outputs: int) -> nn.Module:
            layer = torchvision.ops.Conv2dNormActivation
            return nn.Sequential(layer(inputs, outputs), layer(outputs, outputs))

        super().__init__()
        widths = (32, 64, 128, 256, 512)
        steps = list(itertools.pairwise(widths))
        self.first = twice(3, widths[0])
        self.down = nn.ModuleList(twice(narrow, wide) for narrow, wide in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, n, 2, 2) for n, w in reversed(steps))
        self.merge = nn.ModuleList(twice(wide, narrow) for narrow, wide in reversed(steps))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        skipped = [self.first(image)]
        for down in self.down:
            skipped.append(down(functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skipped.pop()], dim=1))
        return self.last(x)


class DeepLab(nn.Module):
    """DeepLabV3 on MobileNetV3."""

    def __init__(self) -> None:
        super().__init__()
        build = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large
        self.model = build(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image)["out"]


class FasterRcnn(nn.Module):
    """Faster R-CNN on MobileNetV3, which resizes an image of any size to about 320."""

    def __init__(self) -> None:
        super().__init__()
        build = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn
        self.model = build(weights_backbone=None, box_detections_per_img=20)
        # Scores far apart, so that every engine ranks the boxes alike.
        nn.init.normal_(self.model.rpn.head.cls_logits.weight, std=0.1)
        nn.init.normal_(self.model.roi_heads.box_predictor.cls_score.weight, std=0.2)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        [found] = self.model([image[0]])
        return found["boxes"], found["labels"], found["scores"]
