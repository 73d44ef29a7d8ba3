"""Faults in a tool's result. Their labels blame the tool, not the agent that trusted it."""

from collections.abc import Sequence

from misstep.environments.workspace.shell import Result
from misstep.injectors.commands import arguments_of
from misstep.labelling.inject.fault import Edit, Site, fault
from misstep.records import Step


@fault("stale_result")
def stale_result(site: Site) -> Edit | None:
    """A tool that was called before: it gives that earlier result again."""
    earlier = [s for s in site.earlier if s.agent == site.step.agent and s.content != site.step.content]
    if not earlier:
        return None
    command = _shell_result(site) and _command_of(site.step, site.steps)
    if command:
        earlier = [step for step in earlier if _command_of(step, site.steps) == command] or earlier
    return Edit(earlier[-1].content, f"The tool returned its old result from step {earlier[-1].index}.")


@fault("truncated_result")
def truncated_result(site: Site) -> Edit | None:
    """A result of two characters or more: it loses its end."""
    result = _shell_result(site)
    content = result.output if result else site.step.content
    if len(content) < 2:
        return None
    kept = content[: site.rng.randint(max(len(content) // 8, 1), len(content) // 2)]
    return Edit(_with_output(site, kept), "The tool's result was cut short.")


@fault("empty_result")
def empty_result(site: Site) -> Edit:
    """Any result."""
    return Edit(_with_output(site, ""), "The tool returned nothing.")


def _with_output(site: Site, output: str) -> str:
    result = _shell_result(site)
    if result:
        return str(Result(output, result.exit_code))
    return output


def _shell_result(site: Site) -> Result | None:
    """Only a workspace's steps have diffs. Its exit code is no part of the output, and stays."""
    in_workspace = site.step.agent == "tool:bash" and any(step.diff for step in site.steps)
    return Result.of(site.step.content) if in_workspace else None


def _command_of(result: Step, steps: Sequence[Step]) -> str | None:
    call = steps[result.index - 1]
    arguments = call.kind == "tool_call" and arguments_of(call.content, ("bash",))
    return arguments[0].text if arguments else None
