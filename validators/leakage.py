"""Nothing in `steps` may give a label away."""

from typing import Any

from misstep.release.manifest import Manifest
from misstep.release.release import Release
from misstep.release.sql import Database

MARKER_TASKS = 5
MARKER_SHARE_OF_FAULT = 0.3
MARKER_SHARE_OF_ALL = 0.1
SKEW = 0.2
FIRST_STEPS = 2000
FEW_SUSPECTS = 20

# Words, runs of symbols, and the fields and spacing that a careless edit leaves. Arithmetic signs are
# not tokens: where one is changed, that is the fault itself and not a trace of the injector.
_TOKENS = r"""
    CREATE OR REPLACE MACRO tokens(s) AS list_distinct(
        regexp_extract_all(s.content, '[\pL\pN_]+|[^\pL\pN_ \n\t*/+=<>%(),.-]+')
        || [if(s.content = '', '<no content>', NULL),
            if(regexp_matches(s.content, '^\s'), '<leading space>', NULL),
            if(regexp_matches(s.content, '\s$'), '<trailing space>', NULL),
            if(regexp_matches(s.content, '\S  +\S'), '<double space>', NULL),
            if(s.tool_calls IS NULL, '<no tool_calls>', '<tool_calls>'),
            '<kind ' || s.kind || '>'])"""
_SUSPECTS = f"""
    CREATE OR REPLACE TABLE suspects AS
    WITH injected AS (
        SELECT coalesce(fault, 'imported') AS fault, question, steps[decisive_step + 1] AS step FROM failures
        WHERE {{marked}} AND steps[decisive_step + 1].kind <> 'tool_result'
    ), used AS (
        SELECT fault, question, unnest(list_filter(tokens, lambda t: NOT list_contains(asked, t))) AS token
        FROM (SELECT fault, question, tokens(step) AS tokens,
            regexp_extract_all(question, '[\\pL\\pN_]+') AS asked FROM injected)
    ), counted AS (
        SELECT token, fault, count(*) AS steps, count(DISTINCT question) AS tasks FROM used
        GROUP BY GROUPING SETS ((token, fault), (token))
    )
    SELECT token, fault, steps, tasks FROM counted c WHERE tasks >= {MARKER_TASKS} AND steps >= if(
        fault IS NULL, {MARKER_SHARE_OF_ALL} * (SELECT count(*) FROM injected),
        {MARKER_SHARE_OF_FAULT} * (SELECT count(*) FROM injected i WHERE i.fault = c.fault))"""
# Steps after an injection do not count as untouched, since they may repeat the marker.
_UNTOUCHED = """
    SELECT unnest(steps) AS step FROM successes
    UNION ALL SELECT unnest(steps) FROM unresolved WHERE origin <> 'injected'
    UNION ALL SELECT unnest(if({marked}, steps[:decisive_step], steps)) FROM failures"""
_SUSPECT_TOKENS = "SELECT DISTINCT token FROM suspects"
_MARKERS = """
    SELECT token, max(steps), max(tasks), string_agg(fault, ', ' ORDER BY fault)
    FROM suspects GROUP BY token ORDER BY 2 DESC, 1 LIMIT 5"""


def check_markers(connection: Database) -> list[str]:
    return [
        f"{token!r} is a marker: it is in {steps} injected steps across {tasks} tasks and in no other step. "
        f"Fix {faults or 'the fault that writes it'}, or leave it out of inject.faults"
        for token, steps, tasks, faults in _markers(connection, "origin = 'injected'")
    ]


def imported_markers(release: Release) -> list[str]:
    """Warnings, since whoever imports a set cannot fix its injector."""
    if not release.manifest.counts.get("source"):
        return []
    with release.connect() as connection:
        return [
            f"{token!r} is a marker: it is in {steps} labelled steps of imported runs across {tasks} tasks, "
            "and in no earlier step or unlabelled run. A tracer may learn it in place of the mistake"
            for token, steps, tasks, _ in _markers(connection, "evidence = 'source'")
        ]


def _markers(connection: Database, marked: str) -> list[tuple[Any, ...]]:
    connection.execute(_TOKENS)
    connection.execute(_SUSPECTS.replace("{marked}", marked))
    every = _UNTOUCHED.format(marked=marked)
    # Most suspects are common words, which the first steps clear. Only the others need every step read.
    for untouched in (f"{every} LIMIT {FIRST_STEPS}", every):
        tokens = [row[0] for row in connection.execute(_SUSPECT_TOKENS).fetchall()]
        if not tokens:
            return []
        _clear_suspects(connection, untouched, tokens)
    return connection.execute(_MARKERS).fetchall()


def _clear_suspects(connection: Database, untouched: str, tokens: list[str]) -> None:
    """Looking for a few texts in a step is far quicker than splitting it. A token in <> is no text."""
    texts = tokens if len(tokens) <= FEW_SUSPECTS and not any(t.startswith("<") for t in tokens) else []
    where = " OR ".join(["contains(step.content, ?)"] * len(texts)) or "true"
    sql = f"""
        CREATE OR REPLACE TABLE suspects AS FROM suspects ANTI JOIN (
            SELECT DISTINCT token FROM (SELECT unnest(tokens(step)) AS token FROM ({untouched}) WHERE {where})
            SEMI JOIN suspects USING (token)
        ) USING (token)"""
    connection.execute(sql, texts)


def skews(manifest: Manifest) -> list[str]:
    """Warnings: a guesser is surely well above chance. That can be the agents' own doing."""
    baselines = manifest.baselines
    if not baselines:
        return []
    return [
        f"guessing by {name} finds the step in {share}, where chance is {baselines.chance:.0%}"
        for name, share in baselines.steps.items()
        if share.low > baselines.chance + SKEW
    ]
