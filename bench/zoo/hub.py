"""Files from the Hugging Face hub, and Optimum's exports of the models that it has no ONNX for."""

import subprocess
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
