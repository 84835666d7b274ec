"""Races programs on ONNX Runtime's C API against themselves: as they were linked, and on octet."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench import machine
from bench.oracle import relative_error
from bench.paths import BUILD, CACHE, ROOT, cached
from bench.report import Table
from bench.run import figure
from bench.zoo import published, samples, streams
from bench.zoo.samples import Array, Feeds
from tools.timm_resnet import cached_resnet

DROP_IN = BUILD / "onnxruntime" / "libonnxruntime.so.1"
BY_SEARCH_PATH = {"LD_LIBRARY_PATH": str(DROP_IN.parent)}
# For a program with an RPATH, which comes before LD_LIBRARY_PATH.
BY_PRELOADING = {"LD_PRELOAD": str(DROP_IN)}
Variables = Mapping[str, str]

LEXICON = {
    "the": "ðə",
    "quick": "kwˈɪk",  # noqa: RUF001
    "brown": "bɹˈaʊn",  # noqa: RUF001
    "fox": "fˈɑːks",  # noqa: RUF001
    "jumps": "dʒˈʌmps",  # noqa: RUF001
    "over": "ˌoʊvɚ",
    "lazy": "lˈeɪzi",  # noqa: RUF001
    "dog": "dˈɑːɡ",  # noqa: RUF001
}
SENTENCE = "the quick brown fox jumps over the lazy dog. "


@dataclass(frozen=True)
class Outcome:
    library: Path  # The one that served the program.
    milliseconds: float
    output: Array


def run_program(command: Sequence[str | Path], variables: Variables) -> tuple[Path, str]:
    """The library in which the dynamic linker found OrtGetApiBase, and what the program printed."""
    with tempfile.TemporaryDirectory() as folder:
        tracing = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": f"{folder}/trace"}
        environment = {**os.environ, **tracing, **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        trace = "".join(file.read_text() for file in Path(folder).iterdir())
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {done.stderr}")
    (library,) = set(re.findall(r" to (.+) \[\d+\]: normal symbol .OrtGetApiBase'", trace))
    return Path(library).resolve(), done.stdout + done.stderr


def save_raw(feeds: Feeds, folder: Path) -> list[Path]:
    """As bench/linked_program.cpp reads its inputs."""
    files = [folder / str(index) for index in range(len(feeds))]
    for file, array in zip(files, feeds.values(), strict=True):
        header = np.array([array.ndim, *array.shape], np.int64)
        file.write_bytes(header.tobytes() + array.tobytes())
    return files


def run_model(model: Path, feeds: Feeds, threads: int, runs: int, variables: Variables) -> Outcome:
    """In bench/linked_program.cpp. `feeds` are in the model's order."""
    with tempfile.TemporaryDirectory() as folder:
        output, inputs = Path(folder, "output"), save_raw(feeds, Path(folder))
        program = BUILD / "ortapi" / "linked_program"
        command: list[str | Path] = [program, model, str(threads), str(runs), output, *inputs]
        library, text = run_program(command, variables)
        return Outcome(library, float(text.split()[0]), np.fromfile(output, np.float32))


def sherpa_program(name: str) -> Path:
    environment, tools = CACHE / "venv-sherpa", ROOT / "tools"
    setup = [tools / "python-env.sh", environment, tools / "requirements-sherpa.txt"]
    subprocess.run(setup, check=True)
    return environment / "bin" / name


def sherpa_voice() -> Path:
    """Piper's voice as sherpa-onnx wants it: with its settings inside and its tokens beside it."""

    def make(folder: Path) -> None:
        folder.mkdir()
        settings = json.loads(streams.piper("onnx.json").read_text("utf-8"))
        model = onnx.load(streams.piper())
        facts = {
            "model_type": "vits",
            "comment": "piper",
            "language": "English",
            "n_speakers": str(settings["num_speakers"]),
            "sample_rate": str(settings["audio"]["sample_rate"]),
        }
        onnx.helper.set_model_props(model, facts)
        onnx.save(model, folder / "model.onnx")
        tokens = [f"{symbol} {ids[0]}\n" for symbol, ids in settings["phoneme_id_map"].items()]
        (folder / "tokens.txt").write_text("".join(tokens), "utf-8")
        words = [f"{word} {' '.join(sounds)}\n" for word, sounds in LEXICON.items()]
        (folder / "lexicon.txt").write_text("".join(words), "utf-8")

    return cached(CACHE / "models" / "piper.sherpa", make)


def speak(program: Path, text: str, threads: int, variables: Variables) -> Outcome:
    """In sherpa-onnx-offline-tts, by its own clock. Without noise, the sound is always the same."""
    voice = sherpa_voice()
    with tempfile.NamedTemporaryFile(suffix=".wav") as sound:
        flags = [
            f"--vits-model={voice / 'model.onnx'}",
            f"--vits-tokens={voice / 'tokens.txt'}",
            f"--vits-lexicon={voice / 'lexicon.txt'}",
            "--vits-noise-scale=0",
            "--vits-noise-scale-w=0",
            f"--num-threads={threads}",
            f"--output-filename={sound.name}",
        ]
        library, printed = run_program([program, *flags, text], variables)
        with wave.open(sound.name) as file:
            levels = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    (seconds,) = re.findall(r"Elapsed seconds: ([\d.]+)", printed)
    return Outcome(library, 1000 * float(seconds), levels)


@dataclass(frozen=True)
class Client:
    name: str
    run: Callable[[int, Variables], Outcome]  # Given the number of threads.
    switch: Variables
    tolerance: float = 1e-3  # Of `relative_error`.


def clients() -> list[Client]:
    def program(work: str, model: Path, feeds: Feeds, tolerance: float = 1e-3) -> Client:
        def run(threads: int, variables: Variables) -> Outcome:
            return run_model(model, feeds, threads, 30, variables)

        return Client(f"C++ program, {work}", run, BY_SEARCH_PATH, tolerance)

    def speech(threads: int, variables: Variables) -> Outcome:
        return speak(sherpa_program("sherpa-onnx-offline-tts"), SENTENCE * 4, threads, variables)

    minilm = published.MiniLm()
    sentence = minilm.padded(np.array([128]))
    image = {"input": samples.noise((1, 3, 224, 224), 0)}
    return [
        program("ResNet-18", cached_resnet("timm/resnet18.a1_in1k"), image),
        program("MiniLM", minilm.file(), sentence),
        # Dynamic quantization turns a different last bit into a different level.
        program("MiniLM int8", minilm.file("model_quantized"), sentence, 0.15),
        Client("sherpa-onnx, Piper", speech, BY_PRELOADING, 1e-2),
    ]


def race(client: Client, threads: int, rounds: int) -> dict[str, str]:
    """A row of best times. The two libraries take turns, each in a new process."""
    pairs = [(client.run(threads, {}), client.run(threads, client.switch)) for _ in range(rounds)]
    for theirs, ours in pairs:
        if ours.library != DROP_IN.resolve() or theirs.library == ours.library:
            sys.exit(f"{client.name} ran on {theirs.library}, and then on {ours.library}")
        if (error := relative_error([ours.output], [theirs.output])) > client.tolerance:
            sys.exit(f"{client.name}: octet's output is off by {error:.2g}")
    before, after = (min(pair[side].milliseconds for pair in pairs) for side in (0, 1))
    return {
        "Client": client.name,
        "Threads": str(threads),
        "ONNX Runtime, ms": figure(before),
        "octet, ms": figure(after),
        "Speed-up": f"{before / after:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-linked ARGS=", description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    table = Table()
    for client in clients():
        for threads in arguments.threads:
            table.add(race(client, threads, arguments.rounds))
    print(f"\n{table.markdown()}\n\n`make bench-linked` on {machine.hardware()}.")


if __name__ == "__main__":
    main()
