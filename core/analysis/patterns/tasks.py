"""How each task of a release fared, and those that may be wrong themselves."""

from collections import Counter
from dataclasses import dataclass

from misstep.analysis.patterns.failures import shortened
from misstep.release.sql import Database, rows_of

_ROLLOUTS = """
    SELECT id, domain, task_id, question, gold_answer, final_answer, rollouts AS n, true AS passed
        FROM successes
    UNION ALL SELECT id, domain, task_id, question, gold_answer, final_answer, rollouts, false
        FROM failures WHERE origin <> 'injected'
    UNION ALL SELECT id, domain, task_id, question, gold_answer, final_answer, rollouts, false
        FROM unresolved WHERE origin <> 'injected' AND why <> 'ungraded'"""
_OUTCOMES = f"""
    SELECT domain, task_id, md5(coalesce(min(question), '')), coalesce(sum(n) FILTER (passed), 0), sum(n)
    FROM ({_ROLLOUTS}) GROUP BY ALL ORDER BY ALL"""
_ALWAYS_FAILING = f"""
    WITH rollouts AS ({_ROLLOUTS}), replayed AS (
        SELECT domain, task_id, count(*) AS replays, count(*) FILTER (outcome = 'success') AS rescues
        FROM replays WHERE outcome <> 'error' GROUP BY ALL)
    SELECT domain, task_id, min(question) AS question, min(gold_answer) AS gold_answer,
        list({{'text': final_answer, 'n': n}} ORDER BY id) AS answers, list(id ORDER BY id) AS run_ids,
        coalesce(min(replays), 0) AS replays, coalesce(min(rescues), 0) AS rescues
    FROM rollouts LEFT JOIN replayed USING (domain, task_id)
    GROUP BY domain, task_id HAVING NOT bool_or(passed) AND sum(n) > 1
    ORDER BY coalesce(min(rescues), 0) > 0, domain, task_id"""


@dataclass(frozen=True, slots=True)
class TaskOutcome:
    domain: str
    task_id: str
    text: str
    """A hash of its question."""
    successes: int
    rollouts: int


@dataclass(frozen=True, slots=True)
class FailingTask:
    """Every rollout failed. If no replay succeeded either, its answer or its grader may be wrong."""

    domain: str
    task_id: str
    question: str
    gold_answer: str
    rollouts: int
    commonest_answer: str
    agreeing: int
    """The rollouts that gave that answer."""
    replays: int
    replay_successes: int
    run_ids: list[str]


def outcomes_of(connection: Database) -> list[TaskOutcome]:
    rows = connection.execute(_OUTCOMES).fetchall()
    return [TaskOutcome(*row) for row in rows if row[-1]]


def always_failing(connection: Database) -> list[FailingTask]:
    """Those that no replay solved come first."""
    found = []
    for row in rows_of(connection, _ALWAYS_FAILING):
        answers = Counter[str]()
        for answer in row["answers"]:
            answers[(answer["text"] or "").strip()] += answer["n"]
        answer, agreeing = answers.most_common(1)[0]
        texts = [shortened(row[name] or "") for name in ("question", "gold_answer")]
        found.append(
            FailingTask(
                row["domain"],
                row["task_id"],
                texts[0],
                texts[1],
                answers.total(),
                shortened(answer),
                agreeing,
                row["replays"],
                row["rescues"],
                row["run_ids"],
            )
        )
    return found
