"""Runs clang-tidy on a finished build's files and the API's clients, cheaply.

Most of clang-tidy's time goes to the standard headers, so files of one folder with the same flags
are checked as one translation unit, with any private names that clash renamed. Files that fail
there are checked again apart: a finding is reported only from a file checked alone. A file is
skipped if it passed before with the same flags, configuration and contents, headers included.
"""

import argparse
import functools
import hashlib
import importlib
import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

GROUP_SIZE = 16

# A source file, its flags, and the files that compiling it reads, if those are known.
Unit = tuple[Path, list[str], list[Path] | None]


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    # Exists once the file has passed in its present state. None if the build left the file out,
    # so that its headers are unknown.
    stamp: Path | None


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_read(build: Path) -> dict[str, list[Path]]:
    """For each object file, what the compiler read to make it, from Ninja's log."""
    log = subprocess.check_output(["ninja", "-t", "deps"], cwd=build, text=True)
    records = [record.splitlines() for record in log.split("\n\n") if record.strip()]
    return {
        target.split(": #deps")[0]: [build / line.strip() for line in lines]
        for target, *lines in records
    }


def without_precompiled_header(flags: list[str]) -> list[str]:
    """clang cannot read the one that g++ made, and every file must stand without it."""
    kept: list[str] = []
    for flag in flags:
        if flag.endswith("cmake_pch.hxx"):
            kept.pop()  # Its -include.
        elif flag not in ("-Winvalid-pch", "-fpch-preprocess"):
            kept.append(flag)
    return kept


def built_files(build: Path) -> Iterator[Unit]:
    inputs = files_read(build)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        words = shlex.split(entry["command"])
        output = words.index("-o")
        if not path.is_relative_to(build):  # What is there was generated.
            yield path, without_precompiled_header(words[1:output]), inputs.get(words[output + 1])


def client_files(root: Path) -> Iterator[Unit]:
    """The examples and the Python module, which have builds of their own."""
    headers = sorted([*root.glob("include/**/*.h"), *root.glob("python/native/*.h")])
    public = f"-I{root / 'include'}"
    for path in sorted(root.glob("examples/*.c")):
        yield path, [public], [path, *headers]
    for path in sorted(root.glob("examples/*.cpp")):
        yield path, [public, "-std=c++20"], [path, *headers]
    for path in sorted(root.glob("python/native/*.cpp")):
        nanobind = Path(importlib.import_module("nanobind").include_dir())
        system = [f"-isystem{folder}" for folder in (nanobind, sysconfig.get_path("include"))]
        yield (
            path,
            [public, "-std=c++20", *system],
            [path, *headers, nanobind / "nanobind/nanobind.h"],
        )


def arm_files(root: Path) -> Iterator[Unit]:
    """The NEON kernels, which a build for x86 leaves out."""
    headers = sorted([*root.glob("providers/**/*.h"), *root.glob("ops/**/*.h")])
    target = ["--target=aarch64-linux-gnu", "-march=armv8.2-a+dotprod+i8mm", "-std=c++20"]
    for path in sorted(root.glob("providers/**/*_neon*.cpp")):
        yield path, [f"-I{root}", f"-I{root / 'include'}", *target], [path, *headers]


def find_sources(root: Path, build: Path, cache: Path) -> list[Source]:
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    settings = [version, digest(root / ".clang-tidy"), digest(Path(__file__))]
    sources = {}
    for path, flags, inputs in (*arm_files(root), *built_files(build), *client_files(root)):
        stamp = None
        if inputs is not None:
            state = json.dumps([settings, flags, [digest(file) for file in inputs]])
            stamp = cache / hashlib.sha256(state.encode()).hexdigest()
        sources[path] = Source(path, tuple(flags), stamp)
    return list(sources.values())


def make_groups(sources: list[Source]) -> list[list[Source]]:
    alike = defaultdict(list)
    for source in sources:
        alike[source.path.parent, source.flags].append(source)
    groups = []
    for files in alike.values():
        count = -(-len(files) // GROUP_SIZE)
        groups += [files[start::count] for start in range(count)]
    return sorted(groups, key=len, reverse=True)


def run_tidy(
    root: Path, group: list[Source], private: Set[str]
) -> subprocess.CompletedProcess[str]:
    folders = "|".join(re.escape(p.name) for p in root.iterdir() if p.name != "build")
    with tempfile.NamedTemporaryFile("w", suffix=group[0].path.suffix) as unit:
        for index, source in enumerate(group):
            unit.writelines(f"#define {name} {name}_{index}\n" for name in private)
            unit.write(f'#include "{source.path}"\n')
            unit.writelines(f"#undef {name}\n" for name in private)
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={root / '.clang-tidy'}"]
        command += [f"--header-filter=^{re.escape(str(root))}/({folders})/", unit.name]
        command += ["--", *group[0].flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def check(root: Path, group: list[Source], private: Set[str] = frozenset()) -> bool:
    result = run_tidy(root, group, private)
    if result.returncode == 0:
        for source in group:
            if source.stamp:
                source.stamp.touch()
        return True
    if len(group) == 1:
        print(f"{group[0].path} fails clang-tidy:\n{result.stdout or result.stderr}", flush=True)
        return False
    clashes = set(re.findall(r"error: redefinition of '(\w+)'", result.stdout))
    if any(not name.startswith(tuple(private)) for name in clashes):
        return check(root, group, private | clashes)
    blamed = re.findall(r"^(.+?):\d+:\d+: error:", result.stdout, re.MULTILINE)
    apart = [source for source in group if str(source.path) in blamed]
    if len(apart) in (0, len(group)):
        apart = group[::2]
    rest = [source for source in group if source not in apart]
    return check(root, apart) & check(root, rest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a finished Ninja build")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    root = Path.cwd()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    sources = find_sources(root, arguments.build.resolve(), arguments.cache)
    changed = [source for source in sources if not (source.stamp and source.stamp.exists())]
    print(f"clang-tidy: {len(changed)} of {len(sources)} files to check", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(functools.partial(check, root), make_groups(changed)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
