"""The command line of `make bench`."""

import argparse
import os
import sys
import time
from pathlib import Path

from bench import machine
from bench.changing import ENGINES
from bench.paths import LIBRARY, ROOT
from bench.race import Pace
from bench.report import rewrite_block, speedup_chart
from bench.run import Run
from bench.sections import MODEL_NAMES, SECTIONS

HEADLINES = ("int8", "newer", "fp32", "changing")  # In performance.md; the rest in benchmarks.md.
CHART = ROOT / "docs" / "performance.svg"
ON_REQUEST = ("pipelines", "models")  # Slow to prepare, and only printed.
# The rest run at one thread unless asked otherwise, which keeps the whole run to minutes.
AT_TWO_THREADS_TOO = (*HEADLINES, "peak", "footprint")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    sections = "\n".join(f"  {name:13}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description="Races octet against ONNX Runtime and OpenVINO. Sections run whole, without\n"
        "any other option, rewrite their tables in docs/.",
        epilog=f'sections:\n{sections}\n\nexample:\n  make bench ARGS="--models resnet18 '
        '--sections int8"',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    default = [name for name in SECTIONS if name not in ON_REQUEST]
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=default, metavar="NAME")
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=[], metavar="NAME")
    parser.add_argument("--threads", nargs="+", type=positive, metavar="N")
    parser.add_argument("--turns", type=positive, help=f"for each engine (default {Pace.turns})")
    only = parser.add_argument_group("for the section `changing`")
    only.add_argument("--engines", nargs="+", choices=ENGINES, default=[])
    only.add_argument("--rounds", type=positive, help=f"of new processes (default {Pace.rounds})")
    only.add_argument("--library", type=Path, metavar="FILE", help="another build's liboctet.so")
    return parser.parse_args()


def publish(name: str, run: Run) -> None:
    source = f'`make bench ARGS="--sections {name}"` on {machine.description()}.'
    page = ROOT / "docs" / ("performance.md" if name in HEADLINES else "benchmarks.md")
    rewrite_block(page, name, f"{run.table.markdown()}\n\n{source}")
    if name == "int8" and run.speedups:
        CHART.write_text(speedup_chart(run.speedups))


def main() -> int:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy starts no threads in the workers.
    whole = not any(value for option, value in vars(arguments).items() if option != "sections")
    pace = Pace(arguments.turns or Pace.turns, rounds=arguments.rounds or Pace.rounds)
    library = (arguments.library or LIBRARY).resolve()
    start = time.monotonic()
    print(machine.description())

    failed = []
    for name in arguments.sections:
        print(f"\n== {name}: {SECTIONS[name].__doc__}", flush=True)
        threads = arguments.threads or ([1, 2] if name in AT_TWO_THREADS_TOO else [1])
        run = Run(arguments.models, threads, pace, arguments.engines, library)
        SECTIONS[name](run)
        if run.table.octet_failed:
            failed.append(name)
        if whole and name not in ON_REQUEST:
            publish(name, run)

    print(f"\nTook {time.monotonic() - start:.0f} s." + " Updated docs/." * whole)
    if failed:
        print(f"octet failed in: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
