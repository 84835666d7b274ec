"""Checks that another build of octet gives the same bytes as build/release on quantized models."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench.paths import BUILD, CACHE, ROOT, cached, call_octet
from bench.zoo import published, samples
from bench.zoo.samples import Feeds, save_feeds
from tools.timm_mobilenet import cached_mobilenet
from tools.timm_resnet import cached_resnet

FOLDER = CACHE / "portability"


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    feeds: Feeds


def classifier(name: str, source: Path, folder: Path) -> Case:
    def quantize(path: Path) -> None:
        call_octet(
            "quantize", source, "--calibration", ROOT / "assets", "--method=minmax", "-o", path
        )

    model = cached(folder / f"{name}.onnx", quantize)
    image = folder / f"{name}.npy"
    call_octet("preprocess", model, ROOT / "assets/grace_hopper.jpg", "-o", image)
    return Case(name, model, {onnx.load(model).graph.input[0].name: np.load(image)})


def _four_bit_product(path: Path) -> None:
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[rows, 1024] x) => (float[rows, 1024] y) { y = MatMul(x, w) }""")
    weights = samples.noise((1024, 1024), seed=0)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as source:
        onnx.save(model, source.name)
        call_octet("quantize", source.name, "--weights=4", "-o", path)


def cases() -> Iterator[Case]:
    yield classifier("resnet18", cached_resnet("timm/resnet18.a1_in1k"), FOLDER)
    yield classifier("mobilenet_v2", cached_mobilenet("timm/mobilenetv2_100.ra_in1k"), FOLDER)
    minilm = published.MiniLm()
    yield Case("minilm, 32 tokens", minilm.file("model_quantized"), minilm.feeds(length=32))
    product = cached(FOLDER / "product.onnx", _four_bit_product)
    for rows in (1, 32):
        yield Case(f"int4, {rows}x1024x1024", product, {"x": samples.noise((rows, 1024), seed=1)})


def output_of(command: Sequence[str | Path], case: Case) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = [f"--input={key}={file}" for key, file in save_feeds(case.feeds, folder).items()]
        run = [*command, "run", case.model, *inputs, "--output-dir", folder]
        subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
        return (folder / "output_0.npy").read_bytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an fp32 classifier, in place of the usual set")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="that starts the other build")
    arguments = parser.parse_args()
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        own = arguments.model
        for case in [classifier(own.stem, own, Path(folder))] if own else cases():
            same = output_of(arguments.command, case) == output_of([BUILD / "octet"], case)
            print(f"{case.name}: {'the same bytes' if same else 'DIFFERENT BYTES'}", flush=True)
            status |= not same
    return status


if __name__ == "__main__":
    sys.exit(main())
