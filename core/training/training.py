"""Trains a tracer through TRL: a LoRA adapter by SFT, then the same adapter by GRPO."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from misstep.labelling.tracer.saved import FILE
from misstep.records.errors import InputError
from misstep.release.release import Release
from misstep.release.views.labels import Row, grpo_row, sft_row
from misstep.storage.files import explained_writes, write_text
from misstep.training import loading
from misstep.training.config import PhaseSpec, TrainConfig
from misstep.training.inputs import check_folder, training_labels
from misstep.training.loading import TEMPLATE_OPTIONS, Phase, TracerRecord

Say = Callable[[str], None]


def train(release: Release, config: TrainConfig, out: Path, say: Say) -> TracerRecord:
    """Writes the tracer to `out`, and as it stood before GRPO to `out/sft`."""
    check_folder(out)
    # The prompts are made anew from these rows, so that `diagnose` sends the same.
    labels = list(training_labels(release))
    loading.require_extra()
    from peft import LoraConfig, get_peft_model
    from transformers import set_seed

    device = loading.choose_device(config.device)
    tokenizer = loading.load_tokenizer(config.model)
    too_long = {label["id"] for label in labels if _length(label, tokenizer, config) > config.max_tokens}
    labels = [label for label in labels if label["id"] not in too_long]
    if not labels:
        raise InputError(
            f"Every trace is longer than max_tokens ({config.max_tokens}). Raise it in --config."
        )
    if too_long:
        say(f"Left out, as longer than max_tokens ({config.max_tokens}): {len(too_long)} of the labels.")
    say(f"Training {config.model} on {len(labels)} labels ({device})")
    record = TracerRecord(
        config=config, release=release.manifest.release, labels=len(labels), too_long=sorted(too_long)
    )
    set_seed(config.seed)
    lora = LoraConfig(
        r=config.lora.rank, lora_alpha=config.lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    model = get_peft_model(loading.load_model(config.model, device), lora)
    with tempfile.TemporaryDirectory(prefix="misstep-") as scratch:
        shared = _shared_settings(config, device, scratch)
        if config.sft.max_steps != 0:
            record.phases["sft"] = _run(_sft(model, tokenizer, labels, config, shared), "sft", "loss", say)
            _save(model, record, out / "sft")
        if config.grpo.max_steps != 0:
            record.phases["grpo"] = _run(
                _grpo(model, tokenizer, labels, config, shared), "grpo", "reward", say
            )
    _save(model, record, out)
    return record


def _length(label: Row, tokenizer: Any, config: TrainConfig) -> int:
    row = sft_row(label)
    reply = len(loading.tokens_of(tokenizer, row["completion"][0]["content"]))
    return len(loading.prompt_tokens(tokenizer, row["prompt"])) + max(reply, config.max_new_tokens)


def _sft(model: Any, tokenizer: Any, labels: list[Row], config: TrainConfig, shared: Row) -> Any:
    from datasets import Dataset
    from trl.trainer.sft_config import SFTConfig
    from trl.trainer.sft_trainer import SFTTrainer

    rows = [sft_row(label) | {"chat_template_kwargs": TEMPLATE_OPTIONS} for label in labels]
    settings = SFTConfig(**shared, **_phase_settings(config.sft, len(rows)), max_length=None)
    data = Dataset.from_list(rows)
    return SFTTrainer(model, args=_on_one_device(settings), train_dataset=data, processing_class=tokenizer)


def _grpo(model: Any, tokenizer: Any, labels: list[Row], config: TrainConfig, shared: Row) -> Any:
    from datasets import Dataset
    from trl.trainer.grpo_config import GRPOConfig
    from trl.trainer.grpo_trainer import GRPOTrainer

    spec = config.grpo
    settings = GRPOConfig(
        **shared,
        **_phase_settings(spec, len(labels) * spec.generations),
        num_generations=spec.generations,
        generation_batch_size=spec.generated_at_once,
        temperature=spec.temperature,
        max_completion_length=config.max_new_tokens,
        chat_template_kwargs=TEMPLATE_OPTIONS,
    )
    # TRL drops an incomplete batch, which for a few labels is the only one.
    copies = math.ceil(spec.batch_size * spec.accumulate / (len(labels) * spec.generations))
    data = Dataset.from_list([grpo_row(label) for label in labels] * copies)
    return GRPOTrainer(
        model,
        config.reward.make(),
        args=_on_one_device(settings),
        train_dataset=data,
        processing_class=tokenizer,
    )


def _on_one_device(settings: Any) -> Any:
    """With several GPUs in sight, transformers would multiply the batch and wrap the model in DataParallel.

    It has no public switch for that. Its Trainer sets this same attribute to prevent it.
    """
    settings._n_gpu = min(settings.n_gpu, 1)
    return settings


def _shared_settings(config: TrainConfig, device: str, scratch: str) -> Row:
    return {
        "output_dir": scratch,
        "seed": config.seed,
        "use_cpu": device == "cpu",
        "bf16": loading.has_bfloat16(device),
        "gradient_checkpointing": config.checkpointing,
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 1,
        "disable_tqdm": True,
    }


def _phase_settings(spec: PhaseSpec, examples: int) -> Row:
    steps = math.ceil(spec.epochs * examples / (spec.batch_size * spec.accumulate))
    return {
        "max_steps": min(steps, spec.max_steps or steps),
        "per_device_train_batch_size": spec.batch_size,
        "gradient_accumulation_steps": spec.accumulate,
        "learning_rate": spec.learning_rate,
    }


def _run(trainer: Any, name: str, metric: str, say: Say) -> Phase:
    from transformers import PrinterCallback, TrainerCallback

    curve: list[float] = []

    class Watcher(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
            if metric in given["logs"]:
                curve.append(round(float(given["logs"][metric]), 4))
                say(f"{name} step {state.global_step}/{state.max_steps}: {metric} {curve[-1]:.3f}")

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Watcher())
    result = trainer.train()
    return Phase(steps=result.global_step, seconds=round(result.metrics["train_runtime"], 1), curve=curve)


def _save(model: Any, record: TracerRecord, folder: Path) -> None:
    with explained_writes(folder):
        model.save_pretrained(folder, save_embedding_layers=False)
    write_text(folder / FILE, record.model_dump_json(indent=1))
