import os
import pickle
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest

from misstep.records.errors import MisstepError
from misstep.validators import suite_process
from misstep.validators.expectations import columns_read, unmet
from misstep.validators.suite_runner import Runner
from misstep.validators.suites import LABEL_SUITES, RELEASE_SUITES, STAGE_SUITES

UNIQUE = [("ExpectColumnValuesToBeUnique", {"column": "id"})]
TWICE = ["t.id fails expect_column_values_to_be_unique in 2 rows, such as [7, 7]"]


def verdict(*ids):
    return unmet("t", UNIQUE, [pa.table({"id": ids})])


def test_each_thread_gets_its_own_verdict():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: verdict(7, n), [7, 8] * 4)) == [TWICE, []] * 4


def test_a_crash_is_an_error_that_names_its_cause_and_the_next_suite_runs(tmp_path, monkeypatch):
    (tmp_path / "marshmallow.py").write_text("raise SystemExit('a module of the user')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MisstepError, match=r"ended before its verdict.*ExpectNothing"):
        unmet("t", [("ExpectNothing", {"column": "id"})], [pa.table({"id": [1]})])
    assert verdict(7, 7) == TWICE


@pytest.mark.slow
def test_the_answer_to_an_interrupted_question_is_not_given_to_the_next(monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pickle, "load", interrupt)
        verdict(7, 8)
    assert verdict(7, 7) == TWICE


@pytest.mark.slow
def test_the_caller_loads_none_of_the_library_and_its_death_ends_the_process():
    program = """if True:
        import sys, pyarrow
        from misstep.validators.suite_process import judge
        judge("t", [("ExpectColumnValuesToBeUnique", {"column": "id"})], pyarrow.table({"id": [1]}))
        print(sorted({"great_expectations", "sqlalchemy", "altair"} & set(sys.modules)), flush=True)
        input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", program], text=True, **pipes) as caller:
        assert caller.stdout.readline() == "[]\n"
        [child] = caller.children()
        ended = os.pidfd_open(child.pid)
        caller.kill()
    assert select.select([ended], [], [], 30)[0]
    os.close(ended)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_lean_library_judges_every_suite_as_the_whole_one_does():
    whole = Runner()
    for name, rules in [*STAGE_SUITES.items(), *LABEL_SUITES.items(), *RELEASE_SUITES.items()]:
        numbers = columns_read([rule for rule in rules if rule[0].endswith(("ToBeBetween", "GreaterThanB"))])
        columns = {column: ["", "", None, "x"] for column in columns_read(rules)}
        columns |= {column: [-len(column), -1, None, 2] for column in numbers - {"question"}}
        table = pa.table(columns)
        found = suite_process.judge(name, rules, table)
        assert found == whole.unmet(name, rules, table)
        assert len(found) >= len(rules) - 2
