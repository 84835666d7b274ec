"""What users of ONNX Runtime's client libraries write. Nothing here knows of octet.

python bench/clients/programs.py NAME RESULT.npz ROUNDS [MODEL]

Each program loads its model, and returns the work to repeat. The result file has that work's
output, the seconds of each round after the first, and the files that the process had mapped.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

Work = Callable[[], Any]

STORY = (
    "Eight bits make an octet, and an octet is enough for most of the numbers in a neural network, "
    "provided that somebody has looked at how large they get, has chosen a scale for each of them, "
    "and has then checked on other data that the answers are still the ones that people wanted."
)
SENTENCES = [" ".join(STORY.split()[start : start + 4 + start * 7 % 29]) for start in range(32)]
MINILM = "Xenova/all-MiniLM-L6-v2"


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    # fastembed's own download takes a cache that has only the model for a complete one.
    names = ("config", "tokenizer", "tokenizer_config", "special_tokens_map")
    for file in (*(f"{name}.json" for name in names), "onnx/model.onnx"):
        downloaded = Path(hf_hub_download(MINILM, file))
    model = TextEmbedding(MINILM, specific_model_path=str(downloaded.parent.parent))
    return lambda: np.stack(list(model.embed(SENTENCES)))


def piper() -> Work:
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")]
    voice = PiperVoice.load(*files)
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate(
        [chunk.audio_float_array for chunk in voice.synthesize(SENTENCES[1], without_noise)]
    )


def optimum_features() -> Work:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    return lambda: (
        model(**tokenizer(SENTENCES, padding=True, return_tensors="pt")).last_hidden_state
    )


def optimum_generation(folder: str, use_io_binding: bool = False) -> Work:
    """The output is the scores of 32 tokens, each chosen from the one before."""
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    prompt = AutoTokenizer.from_pretrained(folder)(SENTENCES[1], return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained(
        folder, use_cache=True, use_io_binding=use_io_binding
    )
    greedy = {"do_sample": False, "min_new_tokens": 32, "max_new_tokens": 32}
    return lambda: torch.cat(
        model.generate(**prompt, **greedy, output_logits=True, return_dict_in_generate=True).logits
    )


def optimum_generation_bound(folder: str) -> Work:
    return optimum_generation(folder, use_io_binding=True)


def sentence_transformers() -> Work:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs={"file_name": "model.onnx"})
    return lambda: model.encode(SENTENCES)


def main(name: str, result: str, rounds: str, *arguments: str) -> None:
    work = globals()[name](*arguments)
    output = np.asarray(work())
    seconds = []
    for _ in range(int(rounds)):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    np.savez(result, output=output, seconds=seconds, maps=Path("/proc/self/maps").read_text())


if __name__ == "__main__":
    main(*sys.argv[1:])
