import json
import random
import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.injectors import CATALOGUE
from misstep.labelling.inject.fault import Site
from misstep.records import Step
from misstep.traces import read_traces
from support.terminal_runs import DIFF, FAILED, long_run, native, terminal_run

TERMINAL = [name for name, fault in CATALOGUE.items() if fault.family == "terminal"]
TOOLS = ["bash", "Bash", "shell", "exec_command", "Edit", "apply_patch"]
REAL_RUN = "traces/mini_swe_agent/sqlfluff__sqlfluff-2419.traj.json"
FORMS = {
    "native": native,
    "compact": lambda c: (
        f'Bash({{"description":"Fix \\u00e9 in a.py","command":{json.dumps(c)},"timeout":5}})'
    ),
    "argv": lambda c: f"shell({json.dumps({'command': ['bash', '-lc', c]})})",
    "cmd": lambda c: f'exec_command({{ "cmd" : {json.dumps(c, ensure_ascii=False)} }})',
    "text": lambda c: f"<think>\nbash(rm -r a/b.py)\n</think>I will go on.\nbash({c})",
    "fenced": lambda c: f"THOUGHT: see a/b.py\n\n```bash\n{c}\n```",
}
HEREDOC = "cat > a.py <<'EOF'\n# 🙂 a + b\nprint(\"x - y\", a %s b)\nEOF"
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n c = a * b\n-d = a / b\n+d = a %s b\n*** End Patch"


def edits(name, steps, index, tools=TOOLS):
    sites = (Site("Fix the shop.", steps[index], steps, tools, random.Random(seed)) for seed in range(12))
    return {edit.content for site in sites if (edit := CATALOGUE[name](site))}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("wrong_path", 'echo "é 🙂"; cat shop/cart.py', ['echo "é 🙂"; cat shop/fees.py']),
        (
            "wrong_path",
            "sed -i 's/a/b/' \"etc/app.ini\" 2>/dev/null",
            ["sed -i 's/a/b/' \"app.ini\" 2>/dev/null"],
        ),
        ("wrong_path", "cat ./notes.md", []),
        ("wrong_flag", "sed -i 's/ -n / /' a.py", ["sed 's/ -n / /' a.py"]),
        ("wrong_flag", "cat a | grep -v x", ["cat a | grep x", "cat a | grep -c x"]),
        ("wrong_flag", "lint --rules L1 --force", ["lint --rules L1"]),
        ("wrong_flag", "cat > a.sh <<EOF\nrm -r b\nEOF", []),
        ("mutated_patch", HEREDOC % "+", [HEREDOC % "-"]),
        ("mutated_patch", "sed -i 's/a + b/a <= b/' a.py", ["sed -i 's/a + b/a < b/' a.py"]),
        ("mutated_patch", "echo 'x = a - b' >> a.py", ["echo 'x = a + b' >> a.py"]),
        ("mutated_patch", f"apply_patch <<'E'\n{PATCH % '-'}\nE", [f"apply_patch <<'E'\n{PATCH % '+'}\nE"]),
        ("mutated_patch", "sed 's/a/a + b/' a.py; echo 'a + b' > /dev/null", []),
        ("mutated_patch", "cat > a.sh <<'EOF'\nsort a > b 2>&1\nEOF", []),
        ("skipped_tests", "touch a.py && python3 -m pytest -q 2>&1 | tail", ["touch a.py"]),
        ("skipped_tests", HEREDOC % "+" + "\npython3 test_a.py", [HEREDOC % "+"]),
        ("skipped_tests", "for f in a b; do touch $f; pytest; done", []),
        ("skipped_tests", "cat test_a.py; pip install pytest", []),
    ],
)
def test_a_fault_changes_one_part_of_a_command_in_any_form(form, name, command, expected):
    steps = terminal_run(("grep -c fee .", "cart.py\nfees.py"), (command, "ok"), form=form)
    found = edits(name, steps, 2)
    # The words around the command name other files, which a wrong path may take.
    assert {edit for edit in found if not re.search(r"cat (a/b|shop/a)\.py", edit)} == set(
        map(form, expected)
    )


def test_edit_tools_change_only_in_their_new_text_or_their_path():
    edit = 'Edit({"file_path": "/app/%s.py", "old_string": "if a * b:\\n", "new_string": "if a %s b:\\n"})'
    for right, wrong_patch, wrong_path in [
        (edit % ("a", ">"), edit % ("a", ">="), edit % ("b", ">")),
        *(
            (form(PATCH % "-"), form(PATCH % "+"), form((PATCH % "-").replace("a.py", "b.py")))
            for form in ("apply_patch({})".format, lambda text: f"apply_patch({json.dumps({'input': text})})")
        ),
    ]:
        steps = terminal_run(("ls", "a.py\nb.py"), (right, "ok"), form=str)
        assert (edits("mutated_patch", steps, 2), edits("wrong_path", steps, 2)) == (
            {wrong_patch},
            {wrong_path},
        )


def test_a_second_call_counts_only_if_it_is_native():
    step = Step(0, "terminal", "tool_call", f"{native('ls')}\n{native('rm -r a')}")
    assert edits("wrong_flag", [step], 0) == set()
    assert edits("wrong_flag", [replace(step, tool_calls="[...]")], 0) == {
        f"{native('ls')}\n{native('rm a')}"
    }


def test_a_patch_gains_no_word_that_the_run_lacks():
    write = "echo 'debug = %s' > a.py"
    assert edits("mutated_patch", terminal_run(("cat a.py", "x"), (write % "True", "")), 2) == set()
    seen = terminal_run(("cat a.py", "debug = False"), (write % "True", ""))
    assert edits("mutated_patch", seen, 2) == {native(write % "False")}


def test_a_step_that_only_runs_tests_gives_way_to_the_next():
    steps = terminal_run(("cd app && pytest", FAILED), ("make test", FAILED), ("git diff", ""))
    assert (edits("skipped_tests", steps, 0), edits("skipped_tests", steps, 2)) == (set(), {steps[4].content})


def test_a_claim_of_success_is_planted_only_where_it_is_false():
    check, repair = ("python3 test_shop.py", FAILED), ("python3 fix.py", "[no output]", DIFF)
    steps = terminal_run(
        ("python3 -m pip show b", "[exit code 1]"), check, repair, ("python3 test_shop.py", "ok")
    )
    planted = {step.index: found for step in steps if (found := edits("false_success", steps, step.index))}
    assert planted == {4: {steps[-1].content}}
    assert not edits("false_success", terminal_run(check, ("python3 test_shop.py", "ok")), 2)
    assert not edits("false_success", terminal_run(check, repair, closing="I could not get it fixed."), 2)


def test_an_agent_that_runs_its_own_tools_can_claim_success():
    commands = ["pytest", "sed -i 's/a/b/' a.py", "echo COMPLETE_TASK"]
    steps = [Step(n, "agent", "message", FORMS["fenced"](command)) for n, command in enumerate(commands)]
    assert edits("false_success", steps, 1, tools=[]) == {steps[2].content}


def test_a_shells_result_keeps_its_exit_code_and_goes_stale_by_command():
    turns = [("pytest", FAILED), ("python3 fix.py", "[no output]", DIFF), ("pytest", "4 passed")]
    steps = terminal_run(*turns)
    assert edits("stale_result", steps, 5) == {FAILED}
    assert {cut[-14:] for cut in edits("truncated_result", steps, 1)} == {"\n[exit code 1]"}
    assert (edits("truncated_result", steps, 3), edits("empty_result", steps, 5)) == (set(), {"[no output]"})
    elsewhere = [replace(step, diff=None) for step in steps]
    assert (edits("stale_result", elsewhere, 5), edits("empty_result", elsewhere, 1)) == (
        {"[no output]"},
        {""},
    )


def test_the_steps_read_grow_in_proportion_to_the_run():
    class Counting(list):
        reads = 0

        def __getitem__(self, key):
            found = super().__getitem__(key)
            self.reads += len(found) if isinstance(key, slice) else 1
            return found

    def reads(rounds):
        steps = Counting(long_run(rounds))
        sites = [Site("", step, steps, TOOLS, random.Random(0)) for step in steps]
        assert {name for name in TERMINAL for site in sites if CATALOGUE[name](site)} == set(TERMINAL)
        return steps.reads

    assert reads(50) < 2.2 * reads(25)


PIECES = ["sed -i ", "'s/a/1/'", "cat ", "<<E\n", "\nE\n", " > ", "a/b.py", " && ", "pytest", "echo ", " + "]


@given(st.lists(st.sampled_from([*PIECES, *"'\"\\\n ()#é\ud83d"]), max_size=12).map("".join))
def test_any_command_leaves_valid_json(command):
    steps = terminal_run((command, FAILED), closing=native("ls"))
    for edit in set().union(*(edits(name, steps, 0) for name in TERMINAL)):
        assert list(json.loads(edit[5:-1])) == ["command"]


def test_a_real_run_gets_faults_that_bash_can_parse_and_no_new_word(shared_data):
    [trace] = read_traces([shared_data / REAL_RUN])
    steps, applied, commands = list(trace.steps), set(), []
    words = set(re.findall(r"[A-Za-z_]+", " ".join(step.content for step in steps)))
    for name, step in ((name, step) for name in TERMINAL for step in steps):
        if edit := CATALOGUE[name](Site(trace.question, step, steps, ["bash"], random.Random(0))):
            applied.add(name)
            assert set(re.findall(r"[A-Za-z_]+", edit.content)) <= words
            commands.append(json.loads(edit.content.rpartition("bash(")[2][:-1])["command"])
    assert applied >= {"wrong_path", "wrong_flag", "mutated_patch", "skipped_tests"}
    parsed = subprocess.run(["bash", "-n"], input="\n".join(commands), text=True, capture_output=True)
    assert (parsed.returncode, parsed.stderr) == (0, "")
