"""From images to a model's input, and from its output to classes."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from octet import _native
from octet._arrays import Array, to_array, to_tensor
from octet._session import FilePath, InferenceSession

Config = FilePath | Mapping[str, Any]

_MULTIPLES = {"multiple", "pad_multiple"}


def _as_pair(size: int | Sequence[int]) -> Sequence[int]:
    return size if isinstance(size, Sequence) else (size, size)


def _with_fields(recipe: _native.Recipe, fields: dict[str, Any]) -> _native.Recipe:
    """Changes the recipe as the program's flags of the same names do."""
    recipe.max_pixels = fields.pop("max_pixels", recipe.max_pixels)
    current = json.loads(recipe.to_json())
    known = current.keys() | _MULTIPLES
    if unknown := fields.keys() - known:
        raise TypeError(f"a recipe has no {sorted(unknown)}; its fields are {sorted(known)}")
    fields = {name: value for name, value in fields.items() if value is not None}
    if fields.keys() & _MULTIPLES:
        fields.setdefault("crop", "none")
    if str(fields.get("resize")) == "none":
        del fields["resize"]
        fields["resize_mode"] = "none"

    crops = not isinstance(fields.get("crop", "none"), str) and current["crop"] != "none"
    if "resize" in fields:
        is_exact = isinstance(fields["resize"], Sequence)
        fields.setdefault("resize_mode", "stretch" if is_exact else "cover")
    elif crops:
        sides = zip(current["resize"], _as_pair(fields["crop"]), current["crop"], strict=True)
        fields["resize"] = [side * new // old for side, new, old in sides]
    text = json.dumps({"version": 1} | fields, default=lambda array: array.tolist())
    recipe = recipe.with_json(text)
    if "crop" not in fields and ("resize" in fields or fields.get("resize_mode") == "none"):
        recipe.follow_resize()
    return recipe


def make_recipe(
    session: InferenceSession | None, config: Config | None, fields: Mapping[str, Any]
) -> _native.Recipe:
    recipe = _native.Recipe.of(session._session) if session else _native.Recipe()
    if isinstance(config, Mapping):
        recipe = recipe.with_json(json.dumps(dict(config)))
    elif config is not None:
        recipe = recipe.with_file(config)
    if fields:
        recipe = _with_fields(recipe, dict(fields))
    for doubt in recipe.doubts(session._session) if session else ():
        warnings.warn(doubt, stacklevel=3)
    return recipe


def preprocess(
    image: FilePath | bytes | ArrayLike,
    session: InferenceSession | None = None,
    *,
    config: Config | None = None,
    **fields: Any,
) -> Array:
    """A model's input for one image, with its batch dimension.

    `image` is a file, a file's bytes, a Pillow image, or uint8 RGB of shape (height, width, 3).
    The recipe starts as the session's, or else torchvision's for ImageNet. A Hugging Face or timm
    `config` replaces it, and then `fields` such as `crop=288` or `mean=0.5` change a part each.
    """
    recipe = make_recipe(session, config, fields)
    if isinstance(image, str | os.PathLike):
        return to_array(recipe.from_file(image))
    if isinstance(image, bytes):
        return to_array(recipe.from_bytes(image))
    pixels = image.convert("RGB") if hasattr(image, "convert") else image
    return to_array(recipe.from_pixels(to_tensor(pixels, "image")))


def top_classes(scores: ArrayLike, count: int = 5) -> list[tuple[int, float]]:
    """Index and probability of the first item's likeliest classes. Applies softmax if needed."""
    return _native.top_classes(to_tensor(scores, "scores"), count)


def load_labels(path: FilePath) -> list[str]:
    """Class names from a text file with one a line, or from JSON such as a hub's config.json."""
    return _native.load_labels(path)


def find_images(folder: FilePath) -> list[Path]:
    """The image files under a folder, at any depth, sorted."""
    return _native.find_images(folder)
