"""Quantizes a sentence encoder and a language model with octet and with ONNX Runtime."""

import functools
import json
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime

from bench import c_session
from bench.accuracy.measures import score
from bench.accuracy.peers import THREADS
from bench.accuracy.subjects import RESULTS
from bench.paths import BUILD, LIBRARY, cached
from bench.zoo import dynamic, published, streams
from bench.zoo.samples import Array, Feeds

SENTENCES, BATCH = 128, 16
PROMPT_TOKENS, CALIBRATION_PROMPTS, TEST_PROMPTS = 256, 12, 4
HEADER = ["Model", "Quantizer", "MB", "Run in octet", "Run in ONNX Runtime"]

Run = Callable[[Feeds], Array]


def paragraphs(half: int) -> list[str]:
    """Prose from every other topic of Python's manual. No paragraph is in both halves."""
    found: dict[str, int] = {}
    for index, name in enumerate(sorted(topics)):
        for block in topics[name].split("\n\n"):
            if re.fullmatch(r"[A-Z].{150,}\.", text := " ".join(block.split())):
                found.setdefault(text, index % 2)
    return [text for text, its_half in found.items() if its_half == half]


def tokenize(repository: str, texts: Sequence[str]) -> list[list[int]]:
    from transformers import AutoTokenizer

    ids: list[list[int]] = AutoTokenizer.from_pretrained(repository)(list(texts))["input_ids"]
    return ids


def in_octet(model: Path) -> Run:
    session = c_session.Session(c_session.Library(str(LIBRARY)), str(model), THREADS, False)
    return lambda feeds: np.array(next(iter(session.run(feeds).values())))


def in_onnxruntime(model: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Without this, its int8 kernels saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    names, first = [value.name for value in session.get_inputs()], session.get_outputs()[0].name
    return lambda feeds: session.run([first], {name: feeds[name] for name in names})[0]


def by_octet(name: str, source: Path, *flags: object) -> Path:
    path = RESULTS / f"{name}.octet.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [BUILD / "octet", "quantize", source, *flags, "-o", path, "--threads", THREADS]
    made = json.loads(subprocess.check_output([str(word) for word in (*command, "--json")]))
    print(f"{name}: {made['recipe']}", flush=True)
    return path


def megabytes(model: Path) -> str:
    """With its external data."""
    return f"{sum(file.stat().st_size for file in model.parent.glob(f'{model.name}*')) / 1e6:.1f}"


@dataclass(frozen=True)
class Subject:
    name: str
    fp32: Callable[[], Path]
    results: Callable[[Run], Array]
    measure: Callable[[Array, Array], str]
    # By the name of a row: each writes a file, or finds it written.
    own: Mapping[str, Callable[[], Path]]
    peers: Mapping[str, Callable[[], Path]]

    def rows(self) -> list[list[object]]:
        expected = self.results(in_onnxruntime(self.fp32()))
        rows: list[list[object]] = []
        for name, make in {**self.peers, **self.own}.items():
            model = make()
            runs = (in_octet, in_onnxruntime)
            figures = [self.measure(expected, self.results(run(model))) for run in runs]
            rows.append([self.name, name, megabytes(model), *figures])
        return rows


@functools.cache
def sentences() -> list[list[int]]:
    texts = [text.split(". ")[0] for text in paragraphs(1)[:SENTENCES]]
    return tokenize(f"sentence-transformers/{published.MiniLm.name}", texts)


def embeddings(run: Run) -> Array:
    """The mean of each sentence's tokens, from padded batches."""
    sums = []
    for start in range(0, len(sentences()), BATCH):
        batch = sentences()[start : start + BATCH]
        ids = np.array([tokens + [0] * (max(map(len, batch)) - len(tokens)) for tokens in batch])
        mask = np.sign(ids)
        states = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        sums.append((states * mask[:, :, None]).sum(axis=1))
    joined = np.concatenate(sums)
    return np.asarray(joined / np.linalg.norm(joined, axis=1, keepdims=True))


def cosines(expected: Array, actual: Array) -> str:
    each = (expected * actual).sum(axis=1)
    return f"cosine {each.mean():.4f} (worst {each.min():.4f})"


@functools.cache
def prompts(half: int, count: int) -> Array:
    """Evenly spaced stretches of that half of the prose."""
    [tokens] = tokenize(streams.SMOLLM2.repository, ["\n\n".join(paragraphs(half))])
    starts = np.linspace(0, len(tokens) - PROMPT_TOKENS, count).astype(int)
    return np.array([tokens[start : start + PROMPT_TOKENS] for start in starts])


def calibration_folder() -> Path:
    folder = RESULTS / "smollm2-prompts"
    folder.mkdir(parents=True, exist_ok=True)
    for index, prompt in enumerate(prompts(0, CALIBRATION_PROMPTS)):
        np.save(folder / f"{index}.npy", prompt)
    return folder


def logits(run: Run) -> Array:
    decoder = streams.SMOLLM2
    nothing = np.zeros((1, decoder.cache_heads, 0, decoder.head_size), np.float32)
    feeds: Feeds = {
        "attention_mask": np.ones((1, PROMPT_TOKENS), np.int64),
        "position_ids": np.arange(PROMPT_TOKENS)[None],
        **dict.fromkeys(decoder.cache, nothing),
    }
    tested = prompts(1, TEST_PROMPTS)
    return np.concatenate([run({"input_ids": prompt[None], **feeds})[0] for prompt in tested])


def onnxruntime_blocks(bits: int) -> Path:
    """Rounded to nearest in asymmetric blocks of 32. It leaves the tied embedding in float."""

    def make(path: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        source = str(streams.SMOLLM2.fp32())
        quantizer = MatMulNBitsQuantizer(source, bits=bits, block_size=32, accuracy_level=4)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return cached(RESULTS / f"smollm2.ort{version('onnxruntime')}-{bits}bits.onnx", make)


def smollm2_by_octet(name: str, *flags: object) -> Path:
    return by_octet(f"smollm2-{name}", streams.SMOLLM2.fp32(), *flags)


SUBJECTS = [
    Subject(
        "MiniLM",
        published.MiniLm().file,
        embeddings,
        cosines,
        {"octet `--dynamic`": lambda: by_octet("minilm", published.MiniLm().file(), "--dynamic")},
        {"ORT `quantize_dynamic`": dynamic.Dynamic(published.MiniLm()).onnxruntime_int8},
    ),
    Subject(
        "SmolLM2",
        streams.SMOLLM2.fp32,
        logits,
        lambda expected, actual: f"KL {score(expected, actual)}",
        {
            "octet `--dynamic`": lambda: smollm2_by_octet("dynamic", "--dynamic"),
            "octet `--weights 8`": lambda: smollm2_by_octet("8", "--weights", 8),
            "octet `--weights 4`": lambda: smollm2_by_octet("4", "--weights", 4),
            "octet `--weights 4 --calibration`": lambda: smollm2_by_octet(
                "4-calibrated", "--weights", 4, "--calibration", calibration_folder()
            ),
        },
        {
            "ORT `quantize_dynamic`": streams.SMOLLM2.int8,
            "ORT `MatMulNBitsQuantizer`, 8 bits": lambda: onnxruntime_blocks(8),
            "ORT `MatMulNBitsQuantizer`, 4 bits": lambda: onnxruntime_blocks(4),
            "onnxruntime-genai's builder, int4": streams.SMOLLM2.int4_stream().file,
        },
    ),
]
