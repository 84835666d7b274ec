"""Runs the libFuzzer targets one after another; `make fuzz` builds them first.

The first run gathers seeds from the files that the tests write, and each run adds those of
fuzz_seeds.py. Each target's corpus grows in build/fuzz/corpus, and an input that fails is left in
build/fuzz/findings.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from tools.fuzz_seeds import seed_models

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "fuzz"
PROGRAMS = BUILD / "test" / "fuzz"
MAX_BYTES = 16384
MINUTES = {"model": 20, "npy": 5, "image": 5, "labels": 5, "configuration": 5}
SUFFIXES = {
    "model": {".onnx"},
    "npy": {".npy", ".npz"},
    "image": {".jpg", ".jpeg", ".png", ".webp", ".bmp"},
    "labels": {".txt", ".json"},
    "configuration": {".json"},
}


def seeds_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each small file with the target that reads it, and the JSON in models' metadata."""
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            continue
        content = path.read_bytes()
        for target, suffixes in SUFFIXES.items():
            if path.suffix.lower() in suffixes:
                yield target, content
        if path.suffix == ".onnx" and b"octet." in content:
            for entry in onnx.load_model_from_string(content).metadata_props:
                yield "configuration", entry.value.encode()


def add_seed(folder: Path, content: bytes) -> None:
    (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def gather_seeds(corpus: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tests = [sys.executable, "-m", "pytest", "-q", "test/python", f"--basetemp={scratch}/tests"]
        subprocess.run(tests, cwd=ROOT, check=True)
        subprocess.run([PROGRAMS / "write_random_graphs", scratch], check=True)
        for target in MINUTES:
            (corpus / target).mkdir(parents=True)
        for target, content in seeds_in(scratch):
            add_seed(corpus / target, content)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=MINUTES, help="default: all")
    parser.add_argument("--minutes", type=float, help="for each target; default: 20 or 5")
    arguments = parser.parse_args()

    corpus, findings = BUILD / "corpus", BUILD / "findings"
    if not corpus.exists():
        gather_seeds(corpus)
    for model in seed_models():
        add_seed(corpus / "model", model.SerializeToString())
    findings.mkdir(exist_ok=True)
    for target in arguments.target or MINUTES:
        command = [
            str(PROGRAMS / f"fuzz_{target}"),
            f"-max_total_time={round(60 * (arguments.minutes or MINUTES[target]))}",
            f"-max_len={MAX_BYTES}",
            "-malloc_limit_mb=512",
            f"-artifact_prefix={findings}/{target}-",
            str(corpus / target),
        ]
        if status := subprocess.run(command, check=False).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
