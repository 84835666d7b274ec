"""llama.cpp as a peer, for timing only. It runs in an environment of its own.

`python -m bench.llama CONFIG FILE` writes a GGUF file with the architecture in a Hugging Face
config.json, and seeded weights. Every matrix is in Q4_0.
"""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.paths import CACHE, ROOT, cached
from bench.zoo import hub, samples
from bench.zoo.samples import Feeds

CONTEXT_TOKENS = 512


def python() -> str:
    """The environment's interpreter. The first call compiles llama.cpp for this CPU."""
    environment, tools = CACHE / "venv-llama", ROOT / "tools"
    options = f"-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE={tools / 'llama-cpp.cmake'}"
    setup = [tools / "python-env.sh", environment, tools / "requirements-llama.txt"]
    subprocess.run(setup, env=os.environ | {"CMAKE_ARGS": options}, check=True)
    return str(environment / "bin" / "python")


def random_gguf(repository: str) -> Path:
    def make(path: Path) -> None:
        config = hub.download(repository, "config.json")
        subprocess.run([python(), "-m", "bench.llama", config, path], cwd=ROOT, check=True)

    return cached(CACHE / "bench" / f"{Path(repository).name}.random-q4_0.gguf", make)


def _weight_shapes(config: Mapping[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    cached_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    yield "token_embd", (config["vocab_size"], width)
    yield "output_norm", (width,)
    if not config["tie_word_embeddings"]:
        yield "output", (config["vocab_size"], width)
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (cached_width, width),
        "attn_v": (cached_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    for index in range(config["num_hidden_layers"]):
        yield from ((f"blk.{index}.{name}", shape) for name, shape in layer.items())


def _write_gguf(config: Mapping[str, Any], path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    for seed, (name, shape) in enumerate(_weight_shapes(config)):
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            blocks = gguf.quantize(samples.noise(shape, seed) / 50, q4_0)
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def loader(job: Mapping[str, Any]) -> Callable[[], Callable[[Feeds], Feeds]]:
    """For bench/stream_worker.py. llama.cpp keeps its own cache, and gives only the last logits."""
    import llama_cpp

    llama_cpp.llama_backend_init()
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = CONTEXT_TOKENS
    settings.n_threads = settings.n_threads_batch = job["threads"]

    def load() -> Callable[[Feeds], Feeds]:
        defaults = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(os.fsencode(job["model"]), defaults)
        if not (model and (context := llama_cpp.llama_init_from_model(model, settings))):
            sys.exit(f"llama.cpp cannot load {job['model']}")
        words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

        def run(feeds: Feeds) -> Feeds:
            ids = feeds["input_ids"][0].tolist()
            if len(ids) == feeds["attention_mask"].size:  # Nothing came before.
                llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
            tokens = (ctypes.c_int32 * len(ids))(*ids)
            batch = llama_cpp.llama_batch_get_one(tokens, len(ids))
            if status := llama_cpp.llama_decode(context, batch):
                sys.exit(f"llama_decode gave {status}")
            return {"logits": np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (words,))}

        return run

    return load


if __name__ == "__main__":
    _write_gguf(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
