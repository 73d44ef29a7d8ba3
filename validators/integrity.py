"""What must hold across the rows and configs of a release."""

from collections.abc import Collection

from misstep.records import Tally
from misstep.records.rows import RUN_CONFIGS, split_of
from misstep.release.counts import OUTCOMES, grouped, summed
from misstep.release.manifest import Manifest
from misstep.release.schemas import CONFIGS
from misstep.release.sql import Database, rows_of
from misstep.search.statistics import fisher_p

_ROUNDING = 1 - 1e-12
"""Two ways to work out one p-value may differ in its last digits."""
_RUNS = " UNION ALL ".join(
    f"SELECT id, domain, task_id, question, steps, split FROM {config}" for config in RUN_CONFIGS
)
_IMPORTED = "list_contains($imported::VARCHAR[], domain)"
_IN_TWO_SPLITS = f"""
    SELECT min(task_id) FROM runs GROUP BY hash(question), {_IMPORTED} HAVING count(DISTINCT split) > 1
    UNION SELECT task_id FROM runs WHERE {_IMPORTED} GROUP BY task_id HAVING count(DISTINCT split) > 1
    ORDER BY 1"""
# Each query finds the offenders.
_ACROSS_FILES = {
    "runs share an id": "SELECT id FROM runs GROUP BY id HAVING count(*) > 1",
    "runs have several tapes": "SELECT run_id FROM tapes GROUP BY run_id HAVING count(*) > 1",
}
_RULES = {
    "runs are duplicates": """
        SELECT min(id) FROM runs
        GROUP BY domain, task_id, hash(list_transform(steps, lambda s: [s.agent, s.content]))
        HAVING count(*) > 1""",
    "runs have steps that are misnumbered or of an unknown kind": """
        SELECT id FROM runs WHERE len(list_filter(steps, lambda s, i: s.index IS DISTINCT FROM i - 1
            OR s.content IS NULL OR s.kind NOT IN ('message', 'tool_call', 'tool_result', 'user')
            OR (s.kind = 'tool_result') <> starts_with(s.agent, 'tool:'))) > 0""",
    "labels are not on a real step by the agent that they name": """
        SELECT id FROM failures
        WHERE decisive_step < 0 OR steps[decisive_step + 1].agent IS DISTINCT FROM decisive_agent""",
    "labels blame a user": """
        SELECT id FROM failures WHERE evidence <> 'source' AND steps[decisive_step + 1].kind = 'user'""",
    "replay labels lack a fix that differs from the faulty step": """
        SELECT id FROM failures WHERE evidence = 'replay'
        AND (fixed_content IS NULL OR fixed_content = steps[decisive_step + 1].content)""",
    "replay labels do not match their confirming replays": """
        SELECT id FROM failures LEFT JOIN (
            SELECT run_id, step, [
                count(*) FILTER (arm = 'faulty' AND outcome = 'success'), count(*) FILTER (arm = 'faulty'),
                count(*) FILTER (arm = 'fixed' AND outcome = 'success'), count(*) FILTER (arm = 'fixed')
            ] AS seen FROM replays WHERE purpose = 'confirm' AND outcome <> 'error' GROUP BY run_id, step
        ) ON run_id = id AND step = decisive_step WHERE evidence = 'replay'
        AND seen IS DISTINCT FROM [faulty_successes, faulty_runs, fixed_successes, fixed_runs]""",
    "labels without replay carry replay counts": """
        SELECT id FROM failures
        WHERE evidence <> 'replay' AND coalesce(p_value, faulty_runs, fixed_runs) IS NOT NULL""",
    "replay labels have no tape": """
        SELECT id FROM failures
        WHERE evidence = 'replay' AND id NOT IN (SELECT run_id FROM tapes WHERE fixed IS NOT NULL)""",
    "injected runs have no parent among the successes": """
        SELECT id FROM failures
        WHERE origin = 'injected' AND coalesce(parent_id, '') NOT IN (SELECT id FROM successes)""",
    **{
        f"{config} belong to no run of their split": f"""
            SELECT DISTINCT run_id FROM {config} c
            ANTI JOIN runs r ON c.run_id = r.id AND c.split = r.split"""
        for config in CONFIGS
        if config not in RUN_CONFIGS
    },
}
# A probe samples the chance before its own step, and a faulty arm that before the next model step.
_MEASURED = """
    WITH sites AS (
        SELECT run_id, list_filter(list_transform(tape, lambda e, i: if(e.model IS NULL, NULL, i - 1)),
            lambda site: site IS NOT NULL) AS sites FROM tapes
    ), sampled AS (
        SELECT run_id, outcome, if(arm = 'resampled', step, list_filter(sites, lambda s: s > step)[1]) AS site
        FROM replays JOIN sites USING (run_id) WHERE arm <> 'fixed' AND outcome <> 'error'
    ), counted AS (
        SELECT run_id, site, count(*) FILTER (outcome = 'success') AS successes, count(*) AS runs
        FROM sampled WHERE site IS NOT NULL GROUP BY ALL
    )
    SELECT run_id, list([site, successes, runs] ORDER BY site) AS measured FROM counted GROUP BY run_id"""
_REPLAY_KEY = "run_id, trial, arm, index"
_OF_CHANCE = {
    "replay labels have a `chance` that their replays do not give": f"""
        SELECT id FROM failures LEFT JOIN ({_MEASURED}) ON run_id = id WHERE evidence = 'replay'
        AND list_transform(chance, lambda c: [c.step, c.successes, c.runs])
            IS DISTINCT FROM coalesce(measured, [])""",
}
_RULES |= {
    "labels without replay carry a chance, a drop or a shape": """
        SELECT id FROM failures WHERE evidence <> 'replay'
        AND (len(chance), len(drops), shape) IS DISTINCT FROM (0, 0, 'unknown')""",
    "labels have a drop that is no fall in chance at one of their steps": """
        SELECT id FROM failures WHERE drops IS NULL OR len(drops) <> len(list_distinct(list_transform(
            list_filter(drops, lambda d: d.step >= 0 AND d.step < len(steps)
                AND d.after >= 0 AND d.after < d.before AND d.before <= 1),
            lambda d: d.step)))""",
    "labels are `staged` with fewer than two drops": """
        SELECT id FROM failures WHERE shape = 'staged' AND len(drops) < 2""",
    "labels do not say where their mode or reason came from": """
        SELECT id FROM failures
        WHERE (failure_mode IS NULL) <> (mode_source IS NULL)
            OR (reason IS NULL) <> (reason_source IS NULL)""",
    "runs have a changed label without a review, or a review without its original": """
        SELECT id FROM failures
        WHERE (evidence = 'review' OR original IS NOT NULL) AND review IS DISTINCT FROM 'corrected'
        UNION ALL SELECT id FROM unresolved
        WHERE (why = 'rejected') <> (review IS NOT NULL AND original IS NOT NULL)""",
    "runs have branches that are not one of their replays": f"""
        SELECT DISTINCT run_id FROM (
            SELECT {_REPLAY_KEY}, purpose, step, outcome, final_answer FROM branches
            EXCEPT ALL SELECT {_REPLAY_KEY}, purpose, step, outcome, final_answer FROM replays)""",
    "runs have branches whose steps are misnumbered or begin after their fork": """
        SELECT DISTINCT run_id FROM (SELECT run_id, step, list_transform(steps, lambda s: s.index) AS indices
            FROM branches)
        WHERE indices IS NULL OR indices[1] NOT BETWEEN 0 AND step
            OR (len(indices) > 0
                AND indices IS DISTINCT FROM range(indices[1], indices[1] + len(indices)))""",
}


def check_integrity(
    connection: Database,
    manifest: Manifest,
    changed: Database | None = None,
    unrecorded: Collection[str] = (),
) -> list[str]:
    """`changed` shows only the shards that have not passed before. A task's rows all lie in one shard."""
    problems = []
    within = _RULES if "chance" in unrecorded else _RULES | _OF_CHANCE
    for rows, rules in ((connection, _ACROSS_FILES), (changed or connection, within)):
        rows.execute(f"CREATE OR REPLACE VIEW runs AS {_RUNS}")
        for what, sql in rules.items():
            count, example = rows.execute(f"SELECT count(*), min(x) FROM ({sql}) AS t(x)").fetchall()[0]
            if count:
                problems.append(f"{count} {what}, such as {example}")
    imported = [name for name, spec in manifest.recipe["domains"].items() if spec["traces"]]
    problems += _splits(connection, [] if "splits_by_id" in unrecorded else imported)
    problems += _evidence(connection, manifest) + _counts(connection, manifest)
    if "rollouts" not in unrecorded:
        problems += _rollouts(connection, manifest)
    return problems


def _splits(connection: Database, imported: list[str]) -> list[str]:
    """A task is known by its text. An imported one is known by its id too, in any wording."""
    given = {"imported": imported}
    sql = "SELECT question, split, min(task_id) AS id FROM runs WHERE NOT {0} GROUP BY ALL ORDER BY id"
    tasks = rows_of(connection, sql.format(_IMPORTED), given)
    found = {
        "tasks are in two splits": [row[0] for row in connection.execute(_IN_TWO_SPLITS, given).fetchall()],
        "tasks are not in the split of their text": [
            task["id"] for task in tasks if split_of(task["question"] or "") != task["split"]
        ],
    }
    return [f"{len(wrong)} {what}, such as {wrong[0]}" for what, wrong in found.items() if wrong]


def _evidence(connection: Database, manifest: Manifest) -> list[str]:
    replay = manifest.recipe["replay"]
    sql = """
        SELECT min(id), p_value, faulty_successes, faulty_runs, fixed_successes, fixed_runs
        FROM failures WHERE evidence = 'replay' GROUP BY ALL ORDER BY 1"""
    for example, p_value, *counts in connection.execute(sql).fetchall():
        tally = Tally(*(count or 0 for count in counts))
        if (
            p_value is None
            or not fisher_p(tally) * _ROUNDING <= p_value <= replay["alpha"]
            or tally.effect < replay["min_effect"]
        ):
            return [f"some labels do not meet alpha and min_effect by their own counts, such as {example}"]
    return []


def _counts(connection: Database, manifest: Manifest) -> list[str]:
    """In equals out plus rejected, in every domain."""
    failed = "(SELECT domain, origin FROM failures UNION ALL SELECT domain, origin FROM unresolved)"
    sources = OUTCOMES | {
        "successes": "successes",
        "natural_failures": f"{failed} WHERE origin <> 'injected'",
        "injected_failures": f"{failed} WHERE origin = 'injected'",
    }
    problems = []
    for name, rows in sources.items():
        stated = {domain: n[name] for domain, n in manifest.domains.items() if n.get(name)}
        found = grouped(connection, "domain", rows)
        if found != stated:
            problems.append(f"the manifest counts {name} as {stated}, and the rows as {found}")
    for domain, n in manifest.domains.items():
        endings = ("successes", "natural_failures", "duplicates", "errors", "unfinished")
        if n.get("rollouts") != sum(n.get(name, 0) for name in endings):
            problems.append(f"in {domain}, rollouts are not the sum of {', '.join(endings)}")
    if not problems and summed(manifest.domains) != manifest.counts:
        problems.append("the manifest's counts are not the sum of its domains")
    if manifest.shapes != grouped(connection, "shape", OUTCOMES["confirmed"]):
        problems.append("the manifest's counts of shapes are not those of the rows")
    problems += [
        f"the card gives no source for {domain}"
        for domain in manifest.domains.keys() - manifest.sources.keys()
    ]
    return problems


def _rollouts(connection: Database, manifest: Manifest) -> list[str]:
    runs = " UNION ALL ".join(f"SELECT domain, rollouts FROM {config}" for config in RUN_CONFIGS)
    graded = dict(connection.execute(f"SELECT domain, sum(rollouts) FROM ({runs}) GROUP BY 1").fetchall())
    return [
        f"in {domain}, the rows' `rollouts` do not add up to the rollouts that were graded"
        for domain, n in manifest.domains.items()
        if graded.get(domain, 0) != sum(n.get(x, 0) for x in ("successes", "natural_failures", "duplicates"))
    ]
