"""The checks and guessers read no more of a release of long runs than they must."""

from sklearn.feature_extraction.text import HashingVectorizer

from misstep.release import guessers
from misstep.release.sql import database
from misstep.validators.leakage import FIRST_STEPS, check_markers


def steps(count, content):
    step = f"{{'content': {content}, 'kind': 'message', 'tool_calls': NULL::TEXT}}"
    return f"list_transform(range({count}), lambda i: {step}) AS steps"


def markers(injected, last_untouched):
    untouched = steps(FIRST_STEPS + 1, f"if(i < {FIRST_STEPS}, 'common', '{last_untouched}')")
    with database() as connection:
        connection.execute(f"""
            CREATE TABLE successes AS SELECT {untouched};
            CREATE TABLE unresolved AS SELECT 'natural' AS origin, steps FROM successes LIMIT 0;
            CREATE TABLE failures AS SELECT 'injected' AS origin, 'tell' AS fault, 'Task ' || n AS question,
                0 AS decisive_step, {steps(1, repr(injected))} FROM range(10) AS t(n)""")
        return check_markers(connection)


def test_a_word_that_only_a_late_step_shares_is_no_marker():
    assert markers("common", "other") == []
    assert markers("common rare", "rare") == []
    [problem] = markers("common rare", "other")
    assert "'rare' is a marker: it is in 10 injected steps across 10 tasks" in problem


def test_the_guessers_read_each_step_once(monkeypatch):
    read, transform = [], HashingVectorizer.transform

    def noting(self, texts):
        read.extend(texts := list(texts))
        return transform(self, texts)

    monkeypatch.setattr(HashingVectorizer, "transform", noting)
    rows = [
        {"question": f"Task {n}", "decisive_step": n % 3, "decisive_agent": "a"}
        | {"steps": [{"agent": "a", "length": 4, "text": "oops" if i == n % 3 else "fine"} for i in range(3)]}
        for n in range(20)
    ]
    assert guessers.cross_validated(rows).steps["bag of words"].hits == 20
    assert len(read) == 60
