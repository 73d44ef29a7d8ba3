"""Explains a run for the library, and says what was found in the library's terms."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from misstep.recipe.labelling import ReplaySpec
from misstep.records import Confirmed
from misstep.search.replayer import Replayer
from misstep.system.controls.job import Controls
from misstep.system.explain import explain
from misstep.system.forks import RunForks
from misstep.system.results import Finding, Mistake, Run
from misstep.system.runner import TaskRunner


async def find(runner: TaskRunner, run: Run, spec: ReplaySpec, samples: Sequence[str]) -> Finding:
    """Each of `samples` makes another rollout of the task. The search uses those as a build would."""
    siblings = [played.run for played in await asyncio.gather(*map(runner.play, samples))]
    controls = Controls(runner, siblings, run.served_by)
    replayer = Replayer(RunForks(runner, run.record, controls), spec)
    verdict = (await explain(runner, replayer, siblings, controls)).verdict
    why, detail, decisive = None, None, None
    if isinstance(verdict, Confirmed):
        decisive = verdict.mistake
    else:
        why, detail = verdict.why, verdict.detail
    mistakes = [
        Mistake(
            step=each.step,
            agent=run.record.tape[each.step].agent,
            fixed_content=each.fixed.content,
            **asdict(each.tally),
            p_value=each.p_value,
            decisive=each == decisive,
            loss=each.loss,
        )
        for each in sorted(verdict.mistakes, key=lambda each: each.step)
    ]
    calls = sum(usage.calls for usage in runner.caller.models.outbox.batch.spending.values())
    return Finding(run, mistakes, why, detail, calls, controls.checks)
