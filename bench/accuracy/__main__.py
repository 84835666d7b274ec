"""Quantizes each model with octet, ONNX Runtime and NNCF, and prints the tables of the docs."""

import argparse
import hashlib
import json
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy import peers
from bench.accuracy.subjects import RESULTS, SUBJECTS, Array, Subject
from bench.paths import BUILD, cached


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


def octet(*arguments: object) -> dict[str, Any]:
    command = [BUILD / "octet", *arguments, "--json", "--threads", peers.THREADS]
    result: dict[str, Any] = json.loads(subprocess.check_output([str(word) for word in command]))
    return result


@dataclass(frozen=True)
class Row:
    subject: Subject
    peers: dict[str, Score | None]
    octet: Score
    in_onnxruntime: Score
    recipe: str
    layers: str
    seconds: float

    @property
    def ratio(self) -> float:
        return self.octet.kl / min(peer.kl for peer in self.peers.values() if peer)


def measure(subject: Subject) -> Row:
    model = RESULTS / f"{subject.name}.octet.onnx"
    calibration = subject.recipe.folder("calibration")
    start = time.perf_counter()
    made = octet("quantize", subject.file(), "--calibration", calibration, "-o", model)
    seconds = time.perf_counter() - start
    expected = peers.float_logits(subject)

    def run_both(path: Path) -> None:
        data = subject.recipe.folder("validation")
        compared = octet("compare", subject.file(), model, "--data", data, "--layer-samples", 0)
        foreign = score(expected, peers.onnxruntime_logits(subject, model))
        scores = [
            [compared["mean_kl"], compared["top1_agreement"]],
            [foreign.kl, foreign.agreement],
        ]
        path.write_text(json.dumps(scores))

    # The scores hold for as long as neither the file nor the program that runs it changes.
    key = hashlib.sha256(model.read_bytes() + (BUILD / "octet").read_bytes()).hexdigest()[:16]
    own, foreign = json.loads(cached(RESULTS / f"{subject.name}.{key}.json", run_both).read_text())
    others = {peer: peers.peer_logits(subject, peer) for peer in peers.PEERS}
    return Row(
        subject,
        {peer: None if got is None else score(expected, got) for peer, got in others.items()},
        Score(*own),
        Score(*foreign),
        made["recipe"],
        f"{made['quantized_layers']} of {made['quantized_layers'] + len(made['float_layers'])}",
        seconds,
    )


def table(header: list[str], rows: list[list[object]]) -> str:
    lines: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def report(rows: list[Row]) -> str:
    names = sorted(peers.PEERS, key=lambda name: not name.startswith("ORT"))
    losses = table(
        ["Model", *names, "octet", "Ratio to the best peer"],
        [
            [
                row.subject.name,
                *(row.peers[name] or "failed" for name in names),
                f"**{row.octet}**",
                f"{row.ratio:.2f}",
            ]
            for row in rows
        ],
    )
    details = table(
        ["Model", "octet's file in ONNX Runtime", "Layers in int8", "Seconds", "Recipe chosen"],
        [
            [row.subject.name, row.in_onnxruntime, row.layers, f"{row.seconds:.0f}", row.recipe]
            for row in rows
        ],
    )
    mean = statistics.geometric_mean(row.ratio for row in rows)
    versions = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "nncf", "openvino"))
    return f"{losses}\nGeometric mean of the ratios: {mean:.2f}. With {versions}.\n\n{details}"


def main() -> None:
    names = [subject.name for subject in SUBJECTS]
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().models
    text = report([measure(subject) for subject in SUBJECTS if subject.name in chosen])
    (RESULTS / "accuracy.md").write_text(text)
    print(f"\n{text}\nWrote {RESULTS / 'accuracy.md'}")


if __name__ == "__main__":
    main()
