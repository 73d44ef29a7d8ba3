"""The state of an output folder, as its recipe sees it."""

from contextlib import closing
from typing import Any

from misstep.execution.build import Build
from misstep.execution.executor import remaining_budget
from misstep.labelling.project import Partition
from misstep.pipelines import partition_selection
from misstep.release.assemble import latest
from misstep.release.manifest import Cost
from misstep.storage.format_1 import to_upgrade
from misstep.storage.journal import Journal
from misstep.storage.partitions import Store


def status_of(build: Build) -> dict[str, Any]:
    project, store, release = build.project, build.store, latest(build.out)
    earlier = set(to_upgrade(store))
    due = partition_selection.for_a_build(project, store, list(project.recipe.domains))
    domains: dict[str, dict[str, list[str]]] = {name: {} for name in project.recipe.domains}
    for each in sorted({*due, *(begun for name in domains for begun in store.begun(name))}):
        state = "to upgrade" if each in earlier else _state(store, each)
        domains[each.domain].setdefault(state, []).append(each.batch_key)
    cost, budget_spent = Cost.of({}, project.recipe), False
    if store.journal.exists() and not earlier:
        with closing(Journal(store.journal, read_only=True)) as journal:
            cost = Cost.of(journal.spending(), project.recipe)
            budget_spent = remaining_budget(project.recipe, journal).spent
    elif release:
        cost = release.manifest.cost
    return {
        "domains": domains,
        "release": release and release.manifest.release,
        "spent": cost.total,
        "budget_spent": budget_spent,
        "next": [*map(str, due)],
        "release_due": bool(due) or partition_selection.delivery_due(build),
    }


def _state(store: Store, partition: Partition) -> str:
    if "labels" in store.survey(partition):
        return "built" if "labels" in store.settled(partition) else "with errors to retry"
    if store.failed(partition):
        return "failed"
    return "stale" if partition in store.begun(partition.domain) else "not begun"
