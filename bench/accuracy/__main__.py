"""Quantizes each model with octet, ONNX Runtime and NNCF, and prints the tables of the docs."""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench.accuracy import peers, text
from bench.accuracy.measures import Score, score
from bench.accuracy.subjects import RESULTS, SUBJECTS, Subject
from bench.accuracy.tasks import TASKS, Task
from bench.paths import BUILD, cached

DETAILS = [
    "Model",
    "octet's file in ONNX Runtime",
    "Layers in int8",
    "Speed-up",
    "CPU seconds",
    "Recipe",
]
PEER_COLUMNS = sorted(peers.PEERS, key=lambda name: not name.startswith("ORT"))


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
    speedup: float

    @property
    def ratio(self) -> float:
        return self.octet.kl / min(peer.kl for peer in self.peers.values() if peer)


def quantize(subject: Subject, model: Path) -> dict[str, Any]:
    """Quantizes with no options, and gives what the tables say of that."""
    source, calibration = subject.file(), subject.recipe.folder("calibration")
    start = os.times()
    made = octet("quantize", source, "--calibration", calibration, "-o", model)
    end = os.times()
    total = made["quantized_layers"] + len(made["float_layers"])
    return {
        "recipe": made["recipe"],
        "speedup": made["check"]["speedup"],
        "layers": f"{made['quantized_layers']} of {total}",
        "seconds": sum(end[2:4]) - sum(start[2:4]),  # The children's user and system time.
    }


def run_octet(subject: Subject) -> dict[str, Any]:
    """Quantizes, and runs the file in octet and in ONNX Runtime."""
    source, model = subject.file(), RESULTS / f"{subject.name}.octet.onnx"
    made = quantize(subject, model)
    data = subject.recipe.folder("validation")
    compared = octet("compare", source, model, "--data", data, "--layer-samples", 0)
    foreign = score(peers.float_logits(subject), peers.onnxruntime_logits(subject, model))
    return made | {
        "own": [compared["mean_kl"], compared["top1_agreement"]],
        "foreign": [foreign.kl, foreign.agreement],
    }


def octet_result(subject: Subject, run: Callable[[Subject], dict[str, Any]]) -> dict[str, Any]:
    """Kept for as long as the program does not change."""
    key = hashlib.sha256((BUILD / "octet").read_bytes()).hexdigest()[:16]
    path = RESULTS / f"{subject.name}.octet-{key}.json"
    cached(path, lambda new: new.write_text(json.dumps(run(subject))))
    result: dict[str, Any] = json.loads(path.read_text())
    return result


def measure(subject: Subject) -> Row:
    result = octet_result(subject, run_octet)
    expected = peers.float_logits(subject)
    others = {peer: peers.peer_logits(subject, peer) for peer in peers.peers_for(subject)}
    return Row(
        subject,
        {peer: None if got is None else score(expected, got) for peer, got in others.items()},
        Score(*result["own"]),
        Score(*result["foreign"]),
        result["recipe"],
        result["layers"],
        result["seconds"],
        result["speedup"],
    )


def table(header: list[str], rows: list[list[object]]) -> str:
    lines: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def report(rows: list[Row]) -> str:
    names = PEER_COLUMNS
    losses = table(
        ["Model", *names, "octet", "Ratio to the best peer"],
        [
            [
                row.subject.name,
                *(row.peers.get(name, "not run") or "failed" for name in names),
                f"**{row.octet}**",
                f"{row.ratio:.2f}",
            ]
            for row in rows
        ],
    )
    details = table(
        DETAILS,
        [
            [
                row.subject.name,
                row.in_onnxruntime,
                row.layers,
                f"{row.speedup:.1f}",
                f"{row.seconds:.0f}",
                row.recipe,
            ]
            for row in rows
        ],
    )
    mean = statistics.geometric_mean(row.ratio for row in rows)
    versions = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "nncf", "openvino"))
    return f"{losses}\nGeometric mean of the ratios: {mean:.2f}. With {versions}.\n\n{details}"


def task_rows(task: Task) -> tuple[list[object], list[object]]:
    subject, expected = task.subject, peers.float_runs(task.subject)

    def run(subject: Subject) -> dict[str, Any]:
        made = quantize(subject, model := RESULTS / f"{subject.name}.octet.onnx")
        own = task.measure(expected, peers.octet_runs(subject, model))
        foreign = task.measure(expected, peers.onnxruntime_runs(subject, model))
        return made | {"error": own.error, "own": own.text, "foreign": foreign.text}

    result = octet_result(subject, run)
    runs = {peer: peers.peer_runs(subject, peer) for peer in peers.peers_for(subject)}
    others = {peer: task.measure(expected, got) if got else None for peer, got in runs.items()}
    best = min((figure.error for figure in others.values() if figure), default=None)
    cells = [others.get(name, "not run") or "failed" for name in PEER_COLUMNS]
    ratio = f"{result['error'] / best:.2f}" if best else ""
    speedup, seconds = f"{result['speedup']:.1f}", f"{result['seconds']:.0f}"
    return (
        [subject.name, task.measured, *cells, f"**{result['own']}**", ratio],
        [subject.name, result["foreign"], result["layers"], speedup, seconds, result["recipe"]],
    )


def report_tasks(tasks: list[Task]) -> str:
    rows = [task_rows(task) for task in tasks]
    header = ["Model", "Measure", *PEER_COLUMNS, "octet", "Loss over the best peer's"]
    return f"{table(header, [row[0] for row in rows])}\n{table(DETAILS, [row[1] for row in rows])}"


def main() -> None:
    sections = {
        "classifiers": [subject.name for subject in SUBJECTS],
        "vision": [task.subject.name for task in TASKS],
        "text": [subject.name for subject in text.SUBJECTS],
    }
    names = [name for section in sections.values() for name in section]
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*sections, *names], default=names)
    chosen = {name for word in parser.parse_args().models for name in sections.get(word, [word])}
    parts = []
    if subjects := [subject for subject in SUBJECTS if subject.name in chosen]:
        parts.append(report([measure(subject) for subject in subjects]))
    if tasks := [task for task in TASKS if task.subject.name in chosen]:
        parts.append(report_tasks(tasks))
    if rows := [row for each in text.SUBJECTS if each.name in chosen for row in each.rows()]:
        parts.append(table(text.HEADER, rows))
    page = "\n".join(parts)
    (RESULTS / "accuracy.md").write_text(page)
    print(f"\n{page}\nWrote {RESULTS / 'accuracy.md'}")


if __name__ == "__main__":
    main()
