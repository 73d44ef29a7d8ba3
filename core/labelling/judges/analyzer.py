"""The analyzer: a model that sees the grader's feedback and proposes the smallest fix (after AgenTracer)."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from misstep.episodes.substitutes import action_from
from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import ask_json, object_schema, render
from misstep.labelling.judges.windows import ending_at, windows
from misstep.records import Message, Replay, Run
from misstep.records.errors import RunError
from misstep.search.repairs import Repair
from misstep.system.explain import reveals_answer


class Analyzer:
    """For one failed run. It is a source of repairs."""

    def __init__(self, runner: RecipeRunner, model: str) -> None:
        self._runner, self._model = runner, model
        self._window = runner.recipe.judges.window
        self.error: RunError | None = None

    @classmethod
    def of(cls, runner: RecipeRunner) -> "Analyzer | None":
        """None if the recipe does not use one."""
        model = runner.recipe.analyzer
        return cls(runner, model) if model else None

    async def __call__(self, run: Run, step: int, probes: Sequence[Replay]) -> AsyncIterator[Repair]:
        schema = object_schema(reason={"type": "string"}, replacement={"type": "string"})
        steps, entry = run.steps, run.tape[step]
        reply = await self._ask(
            run, schema, window=ending_at(steps, step, self._window)[-1], step=steps[step]
        )
        if reply and reply["replacement"].strip():
            action = action_from(reply["replacement"], entry)
            reveals = reveals_answer(self._runner, entry, action)
            yield Repair(step, action, "analyzer", reply["reason"].strip() or None, reveals_answer=reveals)

    async def suspects(self, run: Run) -> set[int]:
        """The step that it would fix, for each window of the run. These are only hints."""
        found = set()
        for window in windows(run.steps, self._window):
            steps = [index for index in window.indices if run.tape[index].by_model]
            if not steps:
                continue
            schema = object_schema(reason={"type": "string"}, step={"type": "integer", "enum": steps})
            if reply := await self._ask(run, schema, window=window, step=None):
                found.add(reply["step"])
        return found

    async def _ask(self, run: Run, schema: dict[str, Any], **values: object) -> dict[str, Any] | None:
        question = self._runner.task.question
        prompt = render("analyzer", question=question, answer=run.answer, feedback=run.feedback, **values)
        messages = [Message.of("user", prompt)]
        try:
            return (await ask_json(self._runner.caller, self._model, messages, schema, run.id))[0]
        except RunError as error:
            self.error = error
            return None
