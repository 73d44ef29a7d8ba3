"""Scores the judges against replay, and decides where their consensus may stand in for it."""

from collections.abc import Sequence

from misstep.recipe.recipe import Recipe
from misstep.release.manifest import Admission, JudgeScore, Panel, Share
from misstep.release.release import Database

_JUDGES = """
    SELECT judge, any_value(model), any_value(protocol),
           count(*) FILTER (evidence = 'replay' AND step = decisive_step),
           count(*) FILTER (evidence = 'replay'), count(*) FILTER (step IS NULL)
    FROM votes JOIN runs ON run_id = id GROUP BY judge ORDER BY judge"""
_CONSENSUS = (
    "SELECT count(*) FILTER (consensus_step = decisive_step), count(*) FROM runs WHERE evidence = 'replay'"
)
_AGREEMENT = """
    SELECT count(*) FILTER (a.step = b.step), count(*)
    FROM votes a JOIN votes b ON a.run_id = b.run_id AND a.judge < b.judge
    WHERE a.step IS NOT NULL AND b.step IS NOT NULL"""
# Injected faults are easier to spot, so they say nothing about the natural failures that would be admitted.
_PRECISION = f"{_CONSENSUS} AND origin = 'natural' AND consensus_step IS NOT NULL AND domain = ?"


def score_panel(connection: Database, recipe: Recipe) -> Panel:
    """`connection` has the labels stage's `runs` and `votes`, of every partition."""

    def share(sql: str, parameters: Sequence[str] = ()) -> Share:
        return Share.of(*connection.execute(sql, parameters).fetchall()[0])

    judges = [
        JudgeScore(
            judge=seat, model=model, protocol=protocol, accuracy=Share.of(hits, total), abstentions=none
        )
        for seat, model, protocol, hits, total, none in connection.execute(_JUDGES).fetchall()
    ]
    domains = {}
    for domain in recipe.domains:
        precision = share(_PRECISION, [domain])
        measured_well = precision.total > 0 and precision.low >= recipe.judges.min_precision
        domains[domain] = Admission(
            precision=precision, admitted=measured_well or recipe.judges.accept_unmeasured
        )
    consensus = share(_CONSENSUS) if judges else Share.of(0, 0)
    return Panel(judges=judges, consensus=consensus, agreement=share(_AGREEMENT), domains=domains)
