"""Where the benchmark finds the project and keeps what it generates."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "release"
LIBRARY = BUILD / "liboctet.so"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "octet"


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Returns `path`, first calling `make` on a scratch path of the same name if it is missing.

    Files that `make` writes beside its own, such as external data, are kept too. The main file is
    moved last, so an interrupted export is never taken for a finished one.
    """
    if not path.exists():
        print(f"making {path}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch) / path.name)
            for made in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
                made.replace(path.parent / made.name)
    return path


def call_octet(*arguments: object) -> None:
    """Runs the program in BUILD for the files that it writes."""
    subprocess.run([BUILD / "octet", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
