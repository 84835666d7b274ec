"""Ready ONNX files that other people's tools wrote, with inputs for them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bench.zoo import hub, samples
from bench.zoo.samples import Array, Feeds


@dataclass(frozen=True)
class Published:
    """A file in models/third-party under OCTET_TEST_DATA."""

    name: str
    feeds: Callable[[], Feeds]

    @property
    def relative_path(self) -> str:
        return f"models/third-party/{self.name}.onnx"

    def file(self) -> Path:
        return Path(os.environ["OCTET_TEST_DATA"]).resolve() / self.relative_path


def image(height: int, width: int, batch: int = 1) -> Array:
    """NCHW, roughly between -1 and 1."""
    return samples.images(batch, max(height, width), seed=1)[:, :, :height, :width].copy() / 2


def channels_last(height: int, width: int, batch: int = 1) -> Array:
    return image(height, width, batch).transpose(0, 2, 3, 1).copy()


def printed_page(size: int) -> Array:
    """NCHW lines of text. On anything else, a text detector's output is all zeros."""
    page = Image.new("RGB", (size, size), "white")
    ImageDraw.Draw(page).text((20, 20), "Eight bits\n\nmake an octet", "black", font_size=36)
    return np.asarray(page, np.float32).transpose(2, 0, 1)[None].copy() / 127.5 - 1


def audio(rate: int = 16000, batch: int = 1) -> Feeds:
    """32 ms of sound for Silero's voice detector, with its 4 ms of context."""
    return {
        "input": samples.noise((batch, rate * 36 // 1000), seed=1) / 10,
        "state": samples.noise((2, batch, 128), seed=2) / 10,
        "sr": np.array(rate),
    }


def text(repeats: int = 4) -> Feeds:
    sentences = b"Eight bits make an octet. Is that enough? It often is. " * repeats
    return {"input": np.frombuffer(sentences, np.uint8)[None].copy()}


THIRD_PARTY = (
    Published("mnist-8", lambda: {"Input3": image(28, 28)[:, :1]}),
    Published("mtcnn_pnet", lambda: {"input_1": channels_last(145, 193)}),
    Published("mtcnn_rnet", lambda: {"input_2": channels_last(24, 24, batch=16)}),
    Published("mtcnn_onet", lambda: {"input_3": channels_last(48, 48, batch=4)}),
    Published("ppocr_mobile_v2_cls", lambda: {"x": image(48, 192)}),
    Published("ppocr_mobile_v2_det", lambda: {"x": printed_page(320)}),
    Published("silero_vad", audio),
    Published("squeezenet_fp16", lambda: {"data_0": (64 * image(224, 224)).astype(np.float16)}),
    Published("super-resolution-10", lambda: {"input": image(224, 224)[:, :1]}),
    Published("tract_byte_sb_bidi_lstm", text),
    Published("tract_qlstm_3-2-3_T3_S1", lambda: {"input": samples.noise((12, 3), seed=1)}),
    Published("ultraface_version-RFB-320", lambda: {"input": image(240, 320)}),
    Published("yunet_2023mar", lambda: {"input": 128 + 100 * image(320, 320)}),
)


class MiniLm:
    """A sentence encoder from the Hugging Face hub."""

    name = "all-MiniLM-L6-v2"

    def file(self, stem: str = "model") -> Path:
        return hub.download(f"Xenova/{self.name}", f"onnx/{stem}.onnx")

    def feeds(self, batch: int = 1, length: int = 128) -> Feeds:
        """Each sentence after the first is shorter."""
        return self.padded(length // np.arange(1, batch + 1))

    def padded(self, lengths: Array) -> Feeds:
        """Sentences of random tokens, padded to the longest."""
        tokens = np.random.default_rng(1).integers(1000, 30000, (len(lengths), lengths.max()))
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        return {
            "input_ids": tokens * mask,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(tokens),
        }
