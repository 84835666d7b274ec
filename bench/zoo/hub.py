"""Files from the Hugging Face hub, and exports of the models that it has no ONNX for."""

import subprocess
import sys
from pathlib import Path

from bench.paths import CACHE, ROOT, cached


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def optimum_export(repository: str, task: str) -> Path:
    """The folder that `optimum-cli export onnx` writes, from an environment of its own."""

    def make(folder: Path) -> None:
        environment = CACHE / "venv-optimum"
        tools = ROOT / "tools"
        setup = [tools / "python-env.sh", environment, tools / "requirements-optimum.txt"]
        subprocess.run(setup, check=True)
        export = ["export", "onnx", "--model", repository, "--task", task, str(folder)]
        subprocess.run([str(environment / "bin" / "optimum-cli"), *export], check=True)

    return cached(CACHE / "models" / f"{Path(repository).name}.optimum", make)


def genai_export(repository: str, precision: str) -> Path:
    """The model that onnxruntime-genai's builder writes for CPUs, in "fp32" or "int4"."""

    def make(folder: Path) -> None:
        from huggingface_hub.constants import HF_HUB_CACHE

        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        model = ["--model_name", repository, "--precision", precision, "--output", str(folder)]
        options = ["--execution_provider", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *model, "--cache_dir", HF_HUB_CACHE, *options], check=True)

    folder = CACHE / "models" / f"{Path(repository).name}.genai-{precision}"
    return cached(folder, make) / "model.onnx"
