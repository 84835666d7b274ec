"""Quantizes a pretrained image classifier, and shows fp32 and int8 side by side."""

import argparse
import json
import logging
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from bench.paths import BUILD, ROOT
from tools.timm_resnet import DOWNLOAD_ERRORS, cached_resnet

ASSETS = ROOT / "assets"
PHOTOGRAPH = ASSETS / "grace_hopper.jpg"
OUTPUT = ROOT / "build" / "demo"

# Repositories with a ready onnx/model.onnx, its labels and its preprocessing.
READY_RESNET = "Xenova/resnet-18"
READY_MOBILENET = "onnx-community/mobilenet_v2_1.0_224"
# timm publishes no class names with its weights, so they come from another model's configuration.
TIMM_RESNET = "timm/resnet18.a1_in1k"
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


def ready_model(name: str, repository: str) -> Model | None:
    try:
        files = ("onnx/model.onnx", "config.json", "preprocessor_config.json")
        return Model(name, *(Path(hf_hub_download(repository, file)) for file in files))
    except DOWNLOAD_ERRORS:
        print(f"  {repository} is not available")
        return None


def timm_model() -> Model:
    try:
        labels = Path(hf_hub_download(IMAGENET_LABELS, "config.json"))
        recipe = Path(hf_hub_download(TIMM_RESNET, "config.json"))
        model = Model("resnet18", cached_resnet(TIMM_RESNET), labels, recipe)
    except DOWNLOAD_ERRORS:
        sys.exit(NO_NETWORK)
    print(f"  using {TIMM_RESNET}")
    return model


def download_models() -> list[Model]:
    print("Fetching pretrained models from huggingface.co (cached after the first time)")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    resnet = ready_model("resnet18", READY_RESNET) or timm_model()
    mobilenet = ready_model("mobilenet_v2", READY_MOBILENET)
    return [resnet, mobilenet] if mobilenet else [resnet]


def octet(*arguments: str | Path) -> Any:
    """The program's JSON result. Its progress and errors go straight to the terminal."""
    done = subprocess.run([BUILD / "octet", *arguments, "--json"], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def flag(name: str, file: Path | None) -> list[str | Path]:
    return [name, file] if file else []


def demonstrate(model: Model) -> None:
    fp32, int8 = OUTPUT / f"{model.name}.onnx", OUTPUT / f"{model.name}.int8.onnx"
    tensor = OUTPUT / f"{model.name}.input.npy"
    recipe = flag("--preprocessing", model.preprocessing)
    labels = flag("--labels", model.labels)
    print(f"\nQuantizing {model.name}, calibrated on assets/", flush=True)
    octet("quantize", model.path, "--calibration", ASSETS, "-o", int8, *recipe)
    octet("preprocess", int8, PHOTOGRAPH, "-o", tensor)

    columns = []
    timings = []
    for title, path in (("fp32", model.path), ("int8", int8)):
        top = octet("classify", path, PHOTOGRAPH, *labels, *recipe)[0]["top"]
        timings.append(octet("bench", path, "--input", tensor))
        guesses = [f"{guess['probability']:6.1%}  {guess['label'].split(',')[0]}" for guess in top]
        costs = [f"{timings[-1]['median_ms']:6.1f}  ms", f"{path.stat().st_size / 1e6:6.1f}  MB"]
        columns.append([f"{title:>6}", *guesses, "", *costs])

    print(f"\n{PHOTOGRAPH.name}")
    captions = ["", "top-5", *[""] * len(top), "latency", "file size"]
    for caption, left, right in zip(captions, *columns, strict=True):
        print(f"  {caption:<11}{left:<32}{right}".rstrip())
    speedup = timings[0]["median_ms"] / timings[1]["median_ms"]
    machine = f"{timings[1]['isa']}, threads: {timings[1]['threads']}"
    print(f"\nint8 is {speedup:.1f} times as fast ({machine}). It is in {int8.relative_to(ROOT)}")

    # Links with short names, for trying the commands of the README.
    for link, target in ((fp32, model.path), (OUTPUT / f"{model.name}.json", model.labels)):
        if target and target.suffix == link.suffix and link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(target.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an ONNX file, in place of the downloads")
    parser.add_argument("--labels", type=Path, help="its class names")
    own = parser.parse_args()
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for model in [Model(own.model.stem, own.model, own.labels)] if own.model else download_models():
        demonstrate(model)


if __name__ == "__main__":
    main()
