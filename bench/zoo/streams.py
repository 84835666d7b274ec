"""Work whose shapes change from call to call: sentences, tokens, speech and photographs."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench import llama
from bench.paths import CACHE, cached
from bench.zoo import fused, hub, published, samples
from bench.zoo.samples import Array, Feeds

SENTENCES, BATCH, BATCHES, SPOKEN_SENTENCES, PHOTOGRAPHS = 200, 32, 4, 16, 16
PROMPT_TOKENS, GENERATED_TOKENS = 256, 64
WARM_UP_LENGTH = 4  # Shorter than any sentence, so that warming up meets no shape that is timed.
NEW_SHAPE, REPEATED_SHAPE = "new shape", "repeated shape"


@dataclass(frozen=True)
class Call:
    feeds: Feeds
    tags: tuple[str, ...] = ()  # The means that its time counts towards; none for a warm-up.


Turns = Sequence[Sequence[Call]]


@dataclass(frozen=True)
class Stream:
    """Calls to one model, in the turns that engines take. Each turn's last outputs are checked."""

    name: str
    file: Callable[[], Path]
    turns: Callable[[], Turns]
    rows: tuple[str, ...]  # The tags to report.
    fp32: Callable[[], Path] | None = None  # What `file` was quantized from, if it was.
    # An input that a call leaves out is the previous call's output of this name.
    carried: Mapping[str, str] = field(default_factory=dict)
    padding_mask: str | None = None  # The input that is 0 where the outputs do not matter.
    gguf: Callable[[], Path] | None = None  # The same architecture, for llama.cpp to be timed on.


def sentence_lengths(count: int) -> list[int]:
    """Log-normal, with a median of 24 and a sigma of 0.7, from 5 to 256."""
    lengths = np.random.default_rng(0).lognormal(np.log(24), 0.7, count)
    return [int(length) for length in lengths.round().clip(5, 256)]


def in_turns(calls: Sequence[Call], size: int) -> Turns:
    return [calls[start : start + size] for start in range(0, len(calls), size)]


def _encoder_feeds(lengths: Sequence[int]) -> Feeds:
    return published.MiniLm().padded(np.array(lengths))


def single_sentences() -> Turns:
    """The first sentence of each length is run twice, to show what a new shape costs."""
    calls, met = [], set()
    for length in sentence_lengths(SENTENCES):
        feeds = _encoder_feeds([length])
        if length in met:
            calls.append(Call(feeds, ("sentence",)))
        else:
            calls += [Call(feeds, ("sentence", NEW_SHAPE)), Call(feeds, (REPEATED_SHAPE,))]
        met.add(length)
    return [[Call(_encoder_feeds([WARM_UP_LENGTH]))], *in_turns(calls, 30)]


def padded_batches() -> Turns:
    batches = np.reshape(sentence_lengths(BATCHES * BATCH), (BATCHES, BATCH)).tolist()
    calls = [Call(_encoder_feeds(lengths), ("batch",)) for lengths in batches]
    return in_turns([Call(_encoder_feeds([WARM_UP_LENGTH] * BATCH)), *calls], 1)


def _minilm_int8() -> Path:
    return published.MiniLm().file("model_quantized")


@dataclass(frozen=True)
class Decoder:
    """A language model as Optimum exports it with a cache."""

    name: str
    repository: str
    layers: int
    cache_heads: int
    head_size: int

    def fp32(self) -> Path:
        return hub.optimum_export(self.repository, "text-generation-with-past") / "model.onnx"

    def int8(self) -> Path:
        def make(path: Path) -> None:
            from onnxruntime import quantization

            quantization.quantize_dynamic(self.fp32(), path)

        return cached(CACHE / "bench" / f"{self.name}.ort-dynamic.onnx", make)

    @property
    def cache(self) -> dict[str, str]:
        parts = [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]
        return {f"past_key_values.{part}": f"present.{part}" for part in parts}

    def turns(self, with_positions: bool = True) -> Turns:
        """The tokens are drawn beforehand, so that every engine does the same work."""
        tokens = np.random.default_rng(1).integers(1000, 30000, PROMPT_TOKENS + GENERATED_TOKENS)
        nothing = np.zeros((1, self.cache_heads, 0, self.head_size), np.float32)

        def feeds(start: int, stop: int) -> Feeds:
            return {
                "input_ids": tokens[None, start:stop],
                "attention_mask": np.ones((1, stop), np.int64),
                **({"position_ids": np.arange(start, stop)[None]} if with_positions else {}),
                **dict.fromkeys(self.cache if start == 0 else (), nothing),
            }

        steps = [Call(feeds(at, at + 1), ("token",)) for at in range(PROMPT_TOKENS, len(tokens))]
        return [
            [Call(feeds(0, WARM_UP_LENGTH)), Call(feeds(WARM_UP_LENGTH, WARM_UP_LENGTH + 1))],
            [Call(feeds(0, PROMPT_TOKENS), ("prompt",))],
            *in_turns(steps, 16),
        ]

    def streams(self) -> Iterable[Stream]:
        rows = ("prompt", "token")
        yield Stream(f"{self.name}-fp32", self.fp32, self.turns, rows, carried=self.cache)
        yield Stream(f"{self.name}-int8", self.int8, self.turns, rows, self.fp32, self.cache)

    def int4_stream(self) -> Stream:
        """From onnxruntime-genai's builder, whose files work the positions out from the mask."""
        build = functools.partial(hub.genai_export, self.repository)
        int4, fp32 = functools.partial(build, "int4"), functools.partial(build, "fp32")
        turns = functools.partial(self.turns, with_positions=False)
        gguf = functools.partial(llama.random_gguf, self.repository)
        rows = ("prompt", "token")
        return Stream(f"{self.name}-int4", int4, turns, rows, fp32, self.cache, gguf=gguf)


def whisper(part: str) -> Path:
    """`part` is "encoder_model" or "decoder_model_merged"."""
    task = "automatic-speech-recognition-with-past"
    return hub.optimum_export("openai/whisper-tiny", task) / f"{part}.onnx"


def audio_clips() -> Turns:
    """Whisper pads every clip to 30 seconds, so this shape alone never changes."""
    clips = [{"input_features": samples.noise((1, 80, 3000), seed) / 2} for seed in range(4)]
    return in_turns([Call(clips[0]), *(Call(clip, ("clip",)) for clip in clips[1:])], 1)


def piper(suffix: str = "onnx") -> Path:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    return hub.download("rhasspy/piper-voices", f"{voice}.{suffix}")


def spoken_sentences() -> Turns:
    """Each has a new number of phonemes. Without noise, every engine makes the same sound."""
    ids = json.loads(piper("onnx.json").read_text("utf-8"))["phoneme_id_map"]
    phonemes = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ "  # noqa: RUF001

    def feeds(length: int) -> Feeds:
        symbols = "_".join(f"^{(phonemes * length)[:length]}$")
        sentence: Array = np.array([[ids[symbol][0] for symbol in symbols]])
        return {
            "input": sentence,
            "input_lengths": np.array([sentence.size]),
            "scales": np.array([0, 1, 0], np.float32),  # Noise, length, and the lengths' noise.
        }

    lengths = list(dict.fromkeys(sentence_lengths(SENTENCES)))[:SPOKEN_SENTENCES]
    calls = [Call(feeds(length), ("sentence",)) for length in lengths]
    return [[Call(feeds(WARM_UP_LENGTH))], *in_turns(calls, 2)]


def faster_rcnn() -> Path:
    def export(path: Path) -> None:
        import torch

        from bench.zoo import seeding

        torch.onnx.export(
            seeding.dense("FasterRcnn", 320),
            (torch.from_numpy(_photograph(480, 640)["image"]),),
            path,
            input_names=["image"],
            output_names=["boxes", "labels", "scores"],
            dynamic_axes={"image": {2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )

    return cached(CACHE / "bench" / "faster_rcnn.onnx", export)


def _photograph(height: int, width: int) -> Feeds:
    return {"image": published.image(height, width) / 2.6 + 0.5}


def photographs() -> Turns:
    sizes = np.random.default_rng(0).integers(300, 640, (PHOTOGRAPHS, 2)).tolist()
    calls = [Call(_photograph(*size), ("image",)) for size in sizes]
    return [[Call(_photograph(240, 240))], *in_turns(calls, 4)]


_minilm = published.MiniLm().file
_fused_int8 = functools.partial(fused.minilm, "int8")
_batches = functools.partial(
    Stream, turns=padded_batches, rows=("batch",), padding_mask="attention_mask"
)
SMOLLM2 = Decoder("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", 30, 3, 64)
STREAMS = [
    Stream("minilm-fp32", _minilm, single_sentences, ("sentence",)),
    Stream("minilm-int8", _minilm_int8, single_sentences, ("sentence",), fp32=_minilm),
    Stream("minilm-fused-fp32", fused.minilm, single_sentences, ("sentence",)),
    Stream("minilm-fused-int8", _fused_int8, single_sentences, ("sentence",), fp32=fused.minilm),
    _batches("minilm-32-fp32", _minilm),
    _batches("minilm-32-int8", _minilm_int8, fp32=_minilm),
    *Decoder("distilgpt2", "distilbert/distilgpt2", 6, 12, 64).streams(),
    *SMOLLM2.streams(),
    SMOLLM2.int4_stream(),
    Stream("whisper-encoder", functools.partial(whisper, "encoder_model"), audio_clips, ("clip",)),
    Stream("piper", piper, spoken_sentences, ("sentence",)),
    Stream("faster-rcnn", faster_rcnn, photographs, ("image",)),
]
