"""What the users of each kind of model would measure, whichever engine ran it.

These decode each model as its authors do, and share no code with `octet compare`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.accuracy.subjects import Array

Runs = list[list[Array]]
"""For each sample, the model's outputs."""
Candidates = tuple[Any, Any, Any]
"""Corners, scores and labels."""


@dataclass(frozen=True)
class Score:
    kl: float
    agreement: float

    def __str__(self) -> str:
        return f"{self.kl:.4f} ({100 * self.agreement:.1f}%)"


def score(expected: Array, actual: Array) -> Score:
    def log_softmax(logits: Array) -> Any:
        shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

    p, q = log_softmax(expected), log_softmax(actual)
    agreement = np.mean(expected.argmax(axis=1) == actual.argmax(axis=1))
    return Score(float((np.exp(p) * (p - q)).sum(axis=1).mean()), float(agreement))


@dataclass(frozen=True)
class Figure:
    error: float
    """1 minus the IoU or the cosine."""
    text: str

    def __str__(self) -> str:
        return self.text


def _corners(centres: Any, sizes: Any) -> Any:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def yunet_candidates(outputs: list[Array]) -> Candidates:
    boxes, scores = [], []
    for level, stride in enumerate((8, 16, 32)):
        face, objectness, box = (outputs[3 * part + level][0] for part in range(3))
        rows, columns = np.divmod(np.arange(len(box)), round(len(box) ** 0.5))
        centres = np.stack([columns, rows], axis=1) + box[:, :2]
        boxes.append(stride * _corners(centres, np.exp(box[:, 2:])))
        scores.append(np.sqrt(np.clip(face * objectness, 0, 1))[:, 0])
    every = np.concatenate(scores)
    return np.concatenate(boxes), every, np.zeros(len(every))


def ultraface_candidates(outputs: list[Array]) -> Candidates:
    scores, boxes = outputs[0][0], outputs[1][0]
    return boxes, scores[:, 1], np.zeros(len(boxes))


def detr_candidates(outputs: list[Array]) -> Candidates:
    logits, boxes = outputs[0][0], outputs[1][0]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    objects = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
    return _corners(boxes[:, :2], boxes[:, 2:]), objects.max(axis=1), objects.argmax(axis=1)


def _overlap(first: tuple[Any, Any], second: tuple[Any, Any]) -> float:
    (a, label), (b, other) = first, second
    both = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    either = np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both
    return float(both / either) if label == other and either > 0 else 0.0


def _found(candidates: Candidates) -> list[tuple[Any, Any]]:
    boxes, scores, labels = candidates
    found: list[tuple[Any, Any]] = []
    for row in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= 0.5)]:
        box = boxes[row], labels[row]
        if all(_overlap(box, better) <= 0.45 for better in found):
            found.append(box)
    return found


def box_iou(decode: Callable[[list[Array]], Candidates]) -> Callable[[Runs, Runs], Figure]:
    """The mean IoU over the boxes of either model, where one without a match counts 0."""

    def measure(expected: Runs, actual: Runs) -> Figure:
        matches: list[float] = []
        wanted = extra = 0
        for before, after in zip(expected, actual, strict=True):
            free = _found(decode(after))
            for box in _found(decode(before)):
                wanted += 1
                overlaps = [_overlap(box, other) for other in free]
                if max(overlaps, default=0) >= 0.5:
                    matches.append(max(overlaps))
                    del free[int(np.argmax(overlaps))]
            extra += len(free)
        if wanted == 0:
            raise SystemExit("the float model finds no box in these images")
        iou = sum(matches) / (wanted + extra)
        return Figure(1 - iou, f"{iou:.3f} ({len(matches)} of {wanted}, +{extra})")

    return measure


def mask_iou(expected: Runs, actual: Runs) -> Figure:
    a, b = (np.stack([outputs[0] > 0.5 for outputs in runs]) for runs in (expected, actual))
    iou = float((a & b).sum() / (a | b).sum())
    return Figure(1 - iou, f"{iou:.3f}")


def cosine(expected: Runs, actual: Runs) -> Figure:
    """The mean, and the worst in brackets."""
    a, b = (np.concatenate([outputs[0] for outputs in runs]) for runs in (expected, actual))
    each = (a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return Figure(1 - float(each.mean()), f"{each.mean():.4f} ({each.min():.4f})")
