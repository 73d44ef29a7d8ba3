"""Mistakes in terminal work. They reuse the run's own words, and read only the steps nearby."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from misstep.injectors.commands import Argument, Command, Span, arguments_of, is_patch
from misstep.injectors.numbers import miscopied
from misstep.injectors.text import found_in, quoted
from misstep.labelling.inject.fault import Edit, Fault, Site, fault
from misstep.models.replies import without_thinking
from misstep.records import Step

NEARBY_STEPS = 30
SIMILAR_PATHS = 3

_WORD = re.compile(r"\w+")
_FILE = re.compile(r"(?<![\w./:-])[\w./-]*\w\.[A-Za-z][A-Za-z0-9]{0,4}(?![\w/(-]|\.\w)")
_PATH = re.compile(r"(?!-|/(?:dev|usr|bin)/|\d*[sy]/.*/)[\w./-]+")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Update|Add|Delete) File: ([\w./-]+)$", re.M)
# Flags that change what a program does, and whose value, if any, is in the same word.
_FLAGS = {
    "awk": r"-F.+",
    "chmod": r"-R",
    "cp": r"-[rRa]+",
    "cut": r"-d.+",
    "echo": r"-[en]+",
    "grep": r"-n?[rRvilcoEFw][rRvilcoEFwn]*",
    "jq": r"-[rsc]+",
    "ln": r"-s[fn]*",
    "ls": r"-l?[aAR]l?",
    "mkdir": r"-p",
    "patch": r"-p\d|-R",
    "rm": r"-f?[rR]f?",
    "sed": r"-[inEr]+|-i\.\w+",
    "sort": r"-[nruhV]+|-[kt].+",
    "tee": r"-a",
    "tr": r"-[dsc]+",
    "uniq": r"-[cdu]+",
    "wc": r"-[lwc]",
}
_LONG_FLAG = re.compile(r"--(?!help|version|verbose|quiet|colou?r)[a-z][\w-]*(=.+)?")

_ADDED_LINE = re.compile(r"^\+(?!\+\+ )(.+)", re.M)
_SUBSTITUTION = re.compile(r"""(?<![A-Za-z\\])s([/|#@])(?:\\.|(?!\1)[^\\])*+\1((?:\\.|(?!\1)[^\\])*+)\1""")
_OPPOSITES = [("and", "or"), ("True", "False"), ("true", "false"), ("min", "max"), ("any", "all")]
_OPPOSITES += [("-eq", "-ne"), ("-lt", "-le"), ("-gt", "-ge"), ("<", "<="), (">", ">="), ("+", "-")]
_MUTATIONS = dict(_OPPOSITES) | {new: old for old, new in _OPPOSITES}
_MUTATIONS |= {"==": ">=", "!=": "==", "+=": "-=", "-=": "+=", "*": "+", "/": "*", "//": "*"}
# Strings and comments are matched first, so that nothing inside them is.
_CODE_TOKEN = re.compile(
    r'''"""[\s\S]*?"""|(?<![^\s])(?:#|// [A-Z]).*|'[^'\n]*'|"[^"\n]*"'''
    r"|((?<=\S )(?:[=!<>+-]=|//|[-+*/<>]|and|or|-(?:eq|ne|[lg][te]))(?= )"
    r"|\b(?:[Tt]rue|[Ff]alse)\b|\b(?:min|max|any|all)(?=\()|(?<![\w.$\\&{%-])\d{1,6}(?![\w.>]))"
)
_COMPARES = re.compile(r"\b(?:if|elif|while|return|assert)\b[^$]*$")

_TEST_RUN = re.compile(
    r"(?:(?:uv|poetry) run )?(?:\S*/)?(?:"
    r"pytest|tox|jest|vitest|bats|ctest|rspec|python[\d.]* (?:-\w )*-m (?:pytest|unittest|doctest)"
    r"|(?:make|npm|yarn|pnpm|cargo|go|mvn|gradlew?) (?:run )?(?:test|check)"
    r"|(?:(?:python[\d.]*|bash|sh|node) (?:\S*/)?)?(?:\w+_|run)?(?:test|check)[\w-]*\.(?:py|sh|js)"
    r")(?: |$)"
)
_SCRIPT_RUN = re.compile(r"(?:\S*/)?(?:python[\d.]*|bash|sh|node) (?!-m |-V|--version)|\./")
_SETS_UP = frozenset({"cd", "export", "source", "."})
_FAILED = re.compile(
    r"(?i:exit(?:ed with)? code:? |<returncode>|\"(?:exit_code|returncode)\": ?)[1-9]"
    r"|^(?:FAIL(?:ED)?\b|Traceback \(most)|\b[1-9]\d* failed\b",
    re.M,
)
_SUCCESS = re.compile(r"\b(?:pass(?:e[sd]|ing)?\b|fixed|done|success|works|complete|resolved|correct)", re.I)
_DOUBT = re.compile(r"\b(?:cannot|can't|could not|couldn't|unable|still fail|not (?:yet|fixed|done))", re.I)


def _terminal(mode: str) -> Callable[[Callable[[Site], Edit | None]], Fault]:
    return lambda function: replace(fault(mode)(function), family="terminal")


@_terminal("wrong_arguments")
def wrong_path(site: Site) -> Edit | None:
    """A path becomes that of another file of its type that was seen, or loses a folder."""
    paths = [(argument, span) for argument in _arguments(site, site.step) for span in _paths(argument)]
    site.rng.shuffle(paths)
    if not paths:
        return None
    seen = sorted(_seen(_FILE, site))
    for argument, span in paths:
        old = argument.text[slice(*span)]
        others = _other_paths(old, seen)
        if others:
            new = site.rng.choice(others)
            return Edit(argument.replaced(span, new), f"It uses the path {new} where {old} is right.")
    return None


@_terminal("wrong_arguments")
def wrong_flag(site: Site) -> Edit | None:
    """A flag is left out, or becomes another that the same program was given before."""
    flags = [
        (argument, command, index)
        for argument in _arguments(site, site.step)
        for command in argument.commands
        for index in _flags(command)
    ]
    if not flags:
        return None
    argument, command, index = site.rng.choice(flags)
    flag = command.words[index]
    given = {word[0] for word in command.words}
    used = {
        other.words[place][0]
        for step in _before(site)
        for other in _commands(site, step)
        if other.program == command.program and command.program in _FLAGS
        for place in _flags(other)
    }
    # With the same letters and more, the command would still do what was meant.
    others = sorted(other for other in used - given if other[1] != "-" and not set(flag[0]) <= set(other))
    new = site.rng.choice(["", *others])
    if new:
        reason = f"It gives {command.program} {new} where {flag[0]} is right."
        return Edit(argument.replaced(flag.span(), new), reason)
    start = flag.start() - (argument.text[flag.start() - 1] == " ")
    return Edit(argument.replaced((start, flag.end()), ""), f"It runs {command.program} without {flag[0]}.")


@_terminal("code_bug")
def mutated_patch(site: Site) -> Edit | None:
    """In the text that a step writes to a file, one comparison, operator or constant changes."""
    tokens = [
        (argument, token)
        for argument in _arguments(site, site.step)
        for span in _written(argument)
        for token in _CODE_TOKEN.finditer(argument.text, *span)
        if token[1]
    ]
    site.rng.shuffle(tokens)
    if not tokens:
        return None
    seen = _seen(_WORD, site)
    for argument, token in tokens:
        old = token[1]
        new = miscopied(old, site.rng) if old.isdecimal() else _MUTATIONS[old]
        before = argument.text[token.pos : token.start()].rpartition("\n")[2]
        after = argument.text[token.end() : token.endpos].partition("\n")[0]
        redirects = old in ("<", ">") and not _COMPARES.search(before + after)
        unseen = not old.isdecimal() and not seen.issuperset(_WORD.findall(new))
        if not (redirects or unseen):
            reason = f"It writes {quoted(before + new + after)}, with {new} where {old} is right."
            return Edit(argument.replaced(token.span(), new), reason)
    return None


@_terminal("skipped_check")
def skipped_tests(site: Site) -> Edit | None:
    """A test run is left off the end of a command, or the agent goes straight to its next step."""
    arguments = _arguments(site, site.step)
    work = [(argument, command) for argument in arguments for command in _work(argument)]
    if not (work and _TEST_RUN.match(work[-1][1].line)):
        return None
    argument, tests = work[-1]
    reason = f"It goes on without running {quoted(tests.line)}."
    others = [command for _, command in work[:-1]]
    if any(_TEST_RUN.match(command.line) for command in others):
        return None
    if not others and all(each.role == "command" and not _written(each) for each in arguments):
        following = next((step for step in _after(site) if step.agent == site.step.agent), None)
        if following and not _runs(_TEST_RUN, site, following):
            return Edit(without_thinking(following.content), reason)
        return None
    # Inside brackets, a loop or a condition, the rest would not be a whole command.
    nested = re.search(r"[)}]|\b(?:done|fi|esac)\b", argument.text[tests.start :])
    if len(_work(argument)) < 2 or tests.joined_by not in ("&&", ";", "\n") or nested:
        return None
    span = len(argument.text[: tests.start].rstrip(" \\\n")), len(argument.text.rstrip())
    return Edit(argument.replaced(span, ""), reason)


@_terminal("wrong_check")
def false_success(site: Site) -> Edit | None:
    """After a check that failed, and before the repair, the agent closes with its report of success."""
    closing = next((step for step in site.steps[-1:-3:-1] if step.kind != "tool_result"), site.step)
    if closing.agent != site.step.agent or closing.index <= site.step.index:
        return None
    claim, before = without_thinking(closing.content), _before(site)
    check = next((step for step in reversed(before) if step.agent == site.step.agent), None)
    if not check or not _SUCCESS.search(claim) or _DOUBT.search(claim) or _edits(site, closing):
        return None
    reason = _why_false(site, check)
    if reason and any(_edits(site, step) for step in (site.step, *_after(site))):
        return Edit(claim, reason)
    return None


def _why_false(site: Site, check: Step) -> str | None:
    """Why a report of success after this check would be false. None if the run does not show that."""
    results = [step for step in _before(site) if step.index > check.index]
    tested = _runs(_TEST_RUN, site, check)
    failed = any(_FAILED.search(result.content) for result in results)
    if failed and (tested or _runs(_SCRIPT_RUN, site, check)):
        return f"It reports success, though the check at step {check.index} failed."
    # An agent that runs its own tools has no steps for their results.
    if not results and tested and _edits(site, site.step):
        return f"It reports success after the tests of step {check.index}, with a change still to make."
    return None


def _before(site: Site) -> Sequence[Step]:
    return site.steps[max(site.step.index - NEARBY_STEPS, 0) : site.step.index]


def _after(site: Site) -> Sequence[Step]:
    return site.steps[site.step.index + 1 : site.step.index + 1 + NEARBY_STEPS]


def _seen(pattern: re.Pattern[str], site: Site) -> set[str]:
    texts = [site.question, site.step.content, *(step.content for step in _before(site))]
    return set[str]().union(*(found_in(pattern, _unescaped(text)) for text in texts))


def _unescaped(text: str) -> str:
    """Otherwise the n of an escaped newline would be read as the start of a name."""
    return text.replace("\\n", "\n").replace("\\t", "\t")


def _arguments(site: Site, step: Step) -> Sequence[Argument]:
    """Where the agent has tools, a fenced block in its last message is not run."""
    summary = site.tools and step.kind == "message" and step.index == len(site.steps) - 1
    if summary or step.kind not in ("message", "tool_call"):
        return ()
    return arguments_of(step.content, tuple(site.tools), native=bool(step.tool_calls))


def _commands(site: Site, step: Step) -> list[Command]:
    return [command for argument in _arguments(site, step) for command in argument.commands]


def _runs(pattern: re.Pattern[str], site: Site, step: Step) -> bool:
    return any(pattern.match(command.line) for command in _commands(site, step))


def _edits(site: Site, step: Step) -> bool:
    return bool(step.diff) or any(map(_written, _arguments(site, step)))


def _work(argument: Argument) -> list[Command]:
    """Without what only prepares a command or filters its output, and the `bash -c` of an argument list."""
    if re.fullmatch(r"(?:\S*/)?(?:ba|z)?sh|-l?c", argument.text):
        return []
    return [each for each in argument.commands if each.joined_by != "|" and each.program not in _SETS_UP]


def _paths(argument: Argument) -> Iterator[Span]:
    if argument.role == "path" and _PATH.fullmatch(argument.text):
        yield 0, len(argument.text)
    if argument.role != "text":
        yield from (header.span(1) for header in _PATCHED_FILE.finditer(argument.text))
    for command in argument.commands:
        for word in command.words[1:]:
            if _PATH.fullmatch(word[0]) and (command.program != "echo" or command.writes):
                yield word.span()
            elif word[0][0] in "'\"" and _PATH.fullmatch(word[0][1:-1]) and _FILE.fullmatch(word[0][1:-1]):
                yield word.start() + 1, word.end() - 1


def _other_paths(old: str, seen: Sequence[str]) -> list[str]:
    """The most similar. Never the same file, written another way."""
    path, (folder, slash, name) = PurePosixPath(old), old.rpartition("/")
    others = [
        other if "/" in other else folder + slash + other
        for other in seen
        if path.suffix and other.endswith(path.suffix) and other.rpartition("/")[2] != name
    ]
    others.sort(key=lambda other: -SequenceMatcher(None, old, other).quick_ratio())
    above, slash, parent = folder.rpartition("/")
    if not others and name and parent.strip("."):
        return [above + slash + name]
    return others[:SIMILAR_PATHS]


def _flags(command: Command) -> Iterator[int]:
    words = [word[0] for word in command.words]
    for index, word in enumerate(words[1:], 1):
        long = _LONG_FLAG.fullmatch(word)
        if long:
            # The next word may be this flag's value.
            if long[1] or index == len(words) - 1 or words[index + 1].startswith("-"):
                yield index
        elif command.program in _FLAGS and re.fullmatch(_FLAGS[command.program], word):
            yield index


def _written(argument: Argument) -> list[Span]:
    """The text that goes into a file. A patch's context and the text that it replaces are not part of it."""
    text = argument.text
    spans = [span for command in argument.commands for span in _substituted(command, text)]
    bodies = [body for command in argument.commands for body in _saved(command, text)]
    if argument.role in ("text", "patch"):
        bodies = [(0, len(text))]
    for body in bodies:
        if is_patch(text[slice(*body)]):
            spans += [line.span(1) for line in _ADDED_LINE.finditer(text, *body)]
        else:
            spans.append(body)
    return spans


def _saved(command: Command, text: str) -> list[Span]:
    """The heredoc or the strings that a command saves to a file."""
    if command.heredoc:
        saves = command.program == "tee" or (command.program == "cat" and command.writes)
        if saves or is_patch(text[slice(*command.heredoc)]):
            return [command.heredoc]
    elif command.program in ("echo", "printf") and command.writes:
        return [(word.start() + 1, word.end() - 1) for word in _strings(command)]
    return []


def _substituted(command: Command, text: str) -> Iterator[Span]:
    """The new text of each substitution that sed makes in a file."""
    if command.program != "sed" or command.heredoc:
        return
    if command.writes or re.search(r" -(?:[Er]?i|-in-)", command.line):
        for word in _strings(command):
            yield from (found.span(2) for found in _SUBSTITUTION.finditer(text, *word.span()))


def _strings(command: Command) -> list[re.Match[str]]:
    return [word for word in command.words[1:] if word[0][0] in "'\"" and word[0][-1] == word[0][0]]
