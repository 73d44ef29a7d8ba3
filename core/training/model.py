"""A trained tracer, or any chat model, run in this process. Decoding is greedy."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from misstep.records.errors import InputError
from misstep.rewards import Answer, read_answer, write_answer
from misstep.training import loading
from misstep.training.config import TrainConfig
from misstep.training.failed_runs import Diagnosis, FailedRun
from misstep.training.fitting import Fitted, fit

# A batch is padded to its longest prompt, and holds at most this many tokens.
_BATCH_TOKENS = {"cpu": 4096, "cuda": 65_536}


class Tracer:
    def __init__(self, name: str, max_tokens: int | None = None) -> None:
        """`name` is a folder that `train` wrote, a model's folder or a Hub id."""
        loading.require_extra()
        record = loading.read_record(Path(name))
        config = record.config if record else TrainConfig(model=name)
        self._device = loading.choose_device("auto")
        self._tokenizer = loading.load_tokenizer(config.model)
        self._model = loading.load_model(config.model, self._device)
        if record:
            self._model = _with_adapter(self._model, Path(name))
        window = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        wanted = max_tokens or config.max_tokens
        self.max_tokens: int = min(wanted, window or wanted)
        self._reply_tokens = config.max_new_tokens
        ends = self._model.generation_config.eos_token_id or []
        if not isinstance(ends, list):
            ends = [ends]
        self._ends = [self._tokenizer.eos_token_id, *ends]

    def diagnose(self, failed_runs: Sequence[FailedRun], say: Callable[[str], None]) -> list[Diagnosis]:
        encode = partial(loading.prompt_tokens, self._tokenizer)
        found = {s.id: Diagnosis(s.id, notes={"abstention": "too_long"}) for s in failed_runs}
        prompts = [
            (failed, fit(failed, encode, self.max_tokens - self._reply_tokens)) for failed in failed_runs
        ]
        fitted = [(failed, prompt) for failed, prompt in prompts if prompt]
        done = 0
        for batch in _batches(fitted, _BATCH_TOKENS[self._device]):
            found |= {diagnosis.id: diagnosis for diagnosis in self._diagnose(batch)}
            done += len(batch)
            say(f"diagnose   {done}/{len(fitted)} runs")
        return [found[failed.id] for failed in failed_runs]

    def _diagnose(self, batch: list[tuple[FailedRun, Fitted]]) -> Iterator[Diagnosis]:
        replies = self._generate([prompt.tokens for _, prompt in batch], self._reply_tokens)
        for (failed, prompt), tokens in zip(batch, replies, strict=True):
            notes: dict[str, Any] = {}
            if prompt.cut:
                notes["cut_characters"] = prompt.cut
            reply = self._tokenizer.decode(tokens, skip_special_tokens=True)
            answer = read_answer(reply)
            agents = {step.agent for step in failed.steps}
            if answer is None or answer.step >= len(failed.steps) or answer.agent not in agents:
                answer = self._choose(failed, prompt.tokens)
                notes |= {"forced": True, "reply": reply}
            yield Diagnosis(failed.id, answer.step, answer.agent, answer.reason, notes)

    def _choose(self, failed: FailedRun, prompt: list[int]) -> Answer:
        """Asks again, and allows only answers that fit the run. Else a score would measure the form alone."""
        answers = [Answer(step.agent, step.index) for step in failed.steps]
        options = {tuple(loading.tokens_of(self._tokenizer, write_answer(a))): a for a in answers}

        def allowed(_: int, so_far: Any) -> list[int]:
            said = tuple(so_far[len(prompt) :].tolist())
            going_on = [option for option in options if option[: len(said)] == said]
            return [option[len(said)] for option in going_on] if len(going_on) > 1 else self._ends[:1]

        said = self._generate([prompt], max(map(len, options)), prefix_allowed_tokens_fn=allowed)[0]
        return next(answer for option, answer in options.items() if list(option[: len(said)]) == said)

    def _generate(self, prompts: list[list[int]], most: int, **options: object) -> list[list[int]]:
        """Each reply's tokens, up to its end."""
        given = self._tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        output = self._model.generate(
            **given.to(self._device),
            do_sample=False,
            max_new_tokens=most,
            eos_token_id=self._ends,
            pad_token_id=self._tokenizer.pad_token_id,
            **options,
        )
        replies = output[:, given["input_ids"].shape[1] :].tolist()
        return [list(takewhile(lambda token: token not in self._ends, reply)) for reply in replies]


def _with_adapter(model: Any, folder: Path) -> Any:
    from peft import PeftModel
    from safetensors import SafetensorError

    try:
        # PEFT would look for a missing file on the Hub.
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            (folder / name).stat()
        return PeftModel.from_pretrained(model, str(folder)).eval()
    except (OSError, ValueError, SafetensorError):
        raise InputError(f"The adapter in {folder} is missing or damaged. Train the tracer again.") from None


def _batches(fitted: list[tuple[FailedRun, Fitted]], most: int) -> Iterator[list[tuple[FailedRun, Fitted]]]:
    batch: list[tuple[FailedRun, Fitted]] = []
    for item in sorted(fitted, key=lambda item: len(item[1].tokens)):
        if batch and (len(batch) + 1) * len(item[1].tokens) > most:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch
