"""Finds, downloads and converts the model of a `local` engine, once per user."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from misstep.processes.supervisor import Guarded, supervise
from misstep.records.cache import cache_folder
from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest

CONVERTER_VERSION = 1
_WANTED = ["*.json", "*.jinja", "model*.safetensors", "merges.txt", "openvino_*"]


def model_on_disk(model: str, folder: Path) -> bool:
    """Whether `model` is a path from `folder`, rather than a Hub id."""
    source = folder / Path(model).expanduser()
    if source.is_dir() or (source.is_file() and source.suffix == ".gguf"):
        return True
    if model.startswith((".", "/", "~")) or model.endswith(".gguf"):
        raise InputError(f"There is no model at {source}.")
    return False


def prepare_model(model: str, folder: Path, say: Callable[[str], None]) -> Path:
    """Return a GGUF file or an OpenVINO folder."""
    source, on_disk = folder / Path(model).expanduser(), model_on_disk(model, folder)
    if on_disk and (source.is_file() or (source / "openvino_model.xml").is_file()):
        return source
    stamp = sorted((file.name, file.stat().st_mtime_ns) for file in source.iterdir()) if on_disk else model
    cache = cache_folder() / "models"
    target = cache / f"{source.name}-{digest(stamp, CONVERTER_VERSION)[:8]}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.is_dir():
            source = source if on_disk else _download(model, say)
            if (source / "openvino_model.xml").is_file():
                return source
            _convert(model, source, target, say)
    return target


def _download(model: str, say: Callable[[str], None]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        config = Path(hf_hub_download(model, "config.json"))
        if "-ov" not in model.lower() and not model.startswith("OpenVINO/"):
            _check_architecture(model, config)
        say(f"Downloading {model} (first use only)")
        return Path(snapshot_download(model, allow_patterns=_WANTED, ignore_patterns=["*/*"]))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot download the model {model!r} from the Hugging Face Hub ({type(error).__name__}). "
            "Check its name, your connection and, for a gated model, HF_TOKEN."
        ) from error


def _check_architecture(model: str, path: Path) -> None:
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{model}: cannot read config.json ({error}). Is this a model's folder?") from None
    if config.get("model_type") != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
        raise InputError(
            f"{model}: the local engine converts only plain Llama-architecture models, such as SmolLM2. "
            "Give it a GGUF file or an OpenVINO folder, or serve the model and use `engine: endpoint`."
        )


def _convert(model: str, source: Path, target: Path, say: Callable[[str], None]) -> None:
    """Converts in a child process, which gives its gigabytes back when it ends."""
    _check_architecture(model, source / "config.json")
    draft = target.with_name(f"{target.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    command = [sys.executable, "-m", "misstep.models.local.convert", str(source), str(draft)]
    lines = [""]

    def tell_progress() -> None:
        whole, _, child.stdout[:] = child.stdout.rpartition(b"\n")
        for line in whole.decode(errors="replace").splitlines():
            if line.strip():
                lines.append(line.strip())
            if line.startswith("> "):
                say(f"Preparing {model} (first use only): {lines[-1][2:]}")

    with Guarded(command, os.environ, stderr=subprocess.STDOUT) as child:
        supervise([child], tell_progress, every=1)
    if child.status != 0:
        shutil.rmtree(draft, ignore_errors=True)
        raise MisstepError(f"Converting {model} failed: {lines[-1]}")
    draft.rename(target)
