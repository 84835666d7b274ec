"""Quantizes pretrained image classifiers, and shows fp32 and int8 side by side."""

import argparse
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from bench.paths import BUILD, ROOT
from tools.timm_mobilenet import cached_mobilenet
from tools.timm_resnet import DOWNLOAD_ERRORS, cached_resnet

ASSETS = ROOT / "assets"
PHOTOGRAPH = ASSETS / "grace_hopper.jpg"
OUTPUT = ROOT / "build" / "demo"

# Each repository, and what writes its weights as ONNX.
PRETRAINED = {
    "timm/resnet18.a1_in1k": cached_resnet,
    "timm/mobilenetv2_100.ra_in1k": cached_mobilenet,
    "timm/mobilenetv3_small_100.lamb_in1k": cached_mobilenet,
}
# timm publishes no class names with its weights, so they come from another model's configuration.
IMAGENET_LABELS = "microsoft/resnet-50"

NO_NETWORK = """Could not download a model from huggingface.co.
Pass your own ONNX image classifier, and its class names if you have them:
  make demo MODEL=path/to/model.onnx LABELS=path/to/labels.txt"""


@dataclass
class Model:
    name: str
    path: Path
    labels: Path | None = None
    preprocessing: Path | None = None


def download_models() -> list[Model]:
    print("Fetching pretrained models from huggingface.co (cached after the first time)")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

    def configuration(repository: str) -> Path:
        return Path(hf_hub_download(repository, "config.json"))

    try:
        labels = configuration(IMAGENET_LABELS)
        return [
            Model(Path(repository).stem, write(repository), labels, configuration(repository))
            for repository, write in PRETRAINED.items()
        ]
    except DOWNLOAD_ERRORS:
        sys.exit(NO_NETWORK)


def octet(*arguments: str | Path) -> Any:
    """The program's JSON result. Its progress and errors go straight to the terminal."""
    done = subprocess.run([BUILD / "octet", *arguments, "--json"], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def flag(name: str, file: Path | None) -> list[str | Path]:
    return [name, file] if file else []


def describe(guess: dict[str, Any]) -> str:
    return f"{guess['probability']:5.1%} {guess['label'].split(',')[0]}"


def link_beside(model: Model, folder: Path) -> None:
    """Links with short names, for trying the commands of the README."""
    for suffix, target in ((".onnx", model.path), (".json", model.labels)):
        link = folder / f"{model.name}{suffix}"
        if target and target.suffix == suffix and link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(target.resolve())


def demonstrate(model: Model, folder: Path) -> dict[str, str]:
    """Prints the likeliest classes, and returns the model's row of the closing table."""
    int8, report = folder / f"{model.name}.int8.onnx", folder / f"{model.name}.html"
    recipe = flag("--preprocessing", model.preprocessing)
    labels = flag("--labels", model.labels)
    print(f"\nQuantizing {model.name}, calibrated on assets/", flush=True)
    octet("quantize", model.path, "--calibration", ASSETS, "-o", int8, *recipe)
    compared = octet("compare", model.path, int8, "--data", ASSETS, "--report", report, *labels)
    before, after = (
        [
            describe(guess)
            for guess in octet("classify", path, PHOTOGRAPH, *labels, *recipe)[0]["top"]
        ]
        for path in (model.path, int8)
    )
    print()
    print_table([{"fp32": left, "int8": right} for left, right in zip(before, after, strict=True)])
    link_beside(model, folder)

    reference, quantized = compared["reference"], compared["quantized"]
    return {
        "model": model.name,
        "top-1 in fp32": before[0],
        "top-1 in int8": after[0],
        "agreement": f"{compared['top1_agreement']:.0%}",
        "size, MB": f"{reference['bytes'] / 1e6:.1f} to {quantized['bytes'] / 1e6:.1f}",
        "speed-up": f"{compared['speedup']:.1f}x",
        "report": os.path.relpath(report),
    }


def print_table(rows: list[dict[str, str]]) -> None:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an ONNX file, in place of the downloads")
    parser.add_argument("--labels", type=Path, help="its class names")
    parser.add_argument("--output", type=Path, default=OUTPUT, help="a folder for the results")
    own = parser.parse_args()
    own.output.mkdir(parents=True, exist_ok=True)
    models = [Model(own.model.stem, own.model, own.labels)] if own.model else download_models()
    rows = [demonstrate(model, own.output) for model in models]
    print(f"\nTop-1 is for {PHOTOGRAPH.name}. Agreement is how often the two have the same top-1")
    print(
        "on the photographs in assets/, which also calibrated them; measure it on your own too.\n"
    )
    print_table(rows)


if __name__ == "__main__":
    main()
