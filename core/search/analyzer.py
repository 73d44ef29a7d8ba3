"""The analyzer: a model that sees the grader's feedback and proposes the smallest fix (after AgenTracer)."""

from dataclasses import dataclass
from typing import Any

from misstep.episodes.substitutes import action_from
from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import ask_json, object_schema, render
from misstep.labelling.judges.windows import ending_at, windows
from misstep.records import Action, Message, Run
from misstep.records.errors import RunError


@dataclass(frozen=True, slots=True)
class Fix:
    action: Action
    reason: str | None


class Analyzer:
    def __init__(self, runner: RecipeRunner, model: str, run: Run) -> None:
        self._runner, self._model, self._run = runner, model, run
        self._window = runner.recipe.judges.window
        self.error: RunError | None = None

    async def suspects(self) -> set[int]:
        """The step that it would fix, for each window of the run. These are only hints."""
        found = set()
        for window in windows(self._run.steps, self._window):
            steps = [index for index in window.indices if self._run.tape[index].by_model]
            schema = object_schema(reason={"type": "string"}, step={"type": "integer", "enum": steps})
            reply = await self._ask(schema, window=window, step=None) if steps else None
            if reply:
                found.add(reply["step"])
        return found

    async def fix(self, step: int) -> Fix | None:
        schema = object_schema(reason={"type": "string"}, replacement={"type": "string"})
        steps = self._run.steps
        reply = await self._ask(schema, window=ending_at(steps, step, self._window)[-1], step=steps[step])
        if not reply or not reply["replacement"].strip():
            return None
        return Fix(action_from(reply["replacement"], self._run.tape[step]), reply["reason"].strip() or None)

    async def _ask(self, schema: dict[str, Any], **values: object) -> dict[str, Any] | None:
        run = self._run
        prompt = render(
            "analyzer",
            question=self._runner.task.question,
            answer=run.answer,
            feedback=run.feedback,
            **values,
        )
        messages = [Message.of("user", prompt)]
        try:
            return (await ask_json(self._runner.caller, self._model, messages, schema, run.id))[0]
        except RunError as error:
            self.error = error
            return None
