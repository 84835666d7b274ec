"""Times each client library on ONNX Runtime and on octet, with its default threads."""

import argparse
import statistics
import subprocess

import numpy as np

from bench import machine
from bench.clients import CLIENTS, ENGINES, TOLERANCE, Client, difference
from bench.paths import ROOT
from bench.report import Table, rewrite_block

PAGE = ROOT / "docs" / "from-onnxruntime.md"


def version(client: Client, package: str) -> str:
    code = f"from importlib.metadata import version; print(version('{package}'))"
    return subprocess.check_output([client.python, "-c", code], text=True).strip()


def measure(client: Client, turns: int, rounds: int) -> dict[str, str]:
    """The engines take turns, each in a new process."""
    outcomes = [{engine: client.run(engine, rounds) for engine in ENGINES} for _ in range(turns)]
    error = np.max([difference(turn["octet"], turn["onnxruntime"]) for turn in outcomes])
    if not error <= TOLERANCE:
        raise SystemExit(f"{client.program}: the results differ by {error:.2g} of their range")
    theirs, ours = (
        1000 * statistics.median(time for turn in outcomes for time in turn[engine].seconds)
        for engine in ("onnxruntime", "octet")
    )
    return {
        "Client": f"{client.package} {version(client, client.package)}",
        "Work": client.task,
        "ONNX Runtime, ms": f"{theirs:.0f}",
        "octet, ms": f"{ours:.0f}",
        "Speed-up": f"{theirs / ours:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[client.program for client in CLIENTS])
    parser.add_argument("--turns", type=int, default=2, help="processes for each engine")
    parser.add_argument("--rounds", type=int, default=5, help="timed calls in each process")
    parser.add_argument("--write", action="store_true", help=f"put the table in docs/{PAGE.name}")
    arguments = parser.parse_args()
    table = Table()
    for client in CLIENTS:
        if client.program in (arguments.only or [client.program]):
            table.add(measure(client, arguments.turns, arguments.rounds))
    if arguments.write:
        peer = version(CLIENTS[0], "onnxruntime")
        source = f"`make bench-clients` on {machine.hardware()}; ONNX Runtime {peer}."
        rewrite_block(PAGE, "clients", f"{table.markdown()}\n\n{source}")


if __name__ == "__main__":
    main()
