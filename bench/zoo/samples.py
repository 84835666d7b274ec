"""Seeded inputs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]


def noise(shape: tuple[int, ...], seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def images(count: int, size: int, seed: int) -> Array:
    """NCHW images with detail at every scale, differing in colour and contrast.

    White noise would not do: a network's pooled features are the same for every such image.
    """
    random = np.random.default_rng(seed)
    result = np.zeros((count, 3, size, size))
    for cell in (size, 64, 16, 4, 1):
        cells = -(-size // cell)
        detail = random.normal(size=(count, 3, cells, cells))
        detail *= random.uniform(0.1, 0.7, size=(count, 1, 1, 1))
        result += detail.repeat(cell, axis=2).repeat(cell, axis=3)[:, :, :size, :size]
    return result.clip(-2.1, 2.6).astype(np.float32)


def save_feeds(feeds: Feeds, folder: Path) -> dict[str, str]:
    """Writes a .npy file for each input, and gives their paths by its name."""
    files = {name: str(folder / f"input_{index}.npy") for index, name in enumerate(feeds)}
    for name, file in files.items():
        np.save(file, feeds[name])
    return files
