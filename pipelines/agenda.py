"""Which partitions to build next."""

from itertools import count

from misstep.project import Partition, Project
from misstep.runtime.store import Store


def unsettled(project: Project, store: Store, domains: list[str]) -> list[Partition]:
    """Every batch with work left. An endless generator, or a target of labels, adds batches one by one."""
    partitions = []
    for domain in domains:
        if project.tasks[domain].endless or project.recipe.labels:
            partitions += store.begun(domain) or [Partition(domain, 0)]
        else:
            partitions += [Partition(domain, batch) for batch in range(project.batches(domain))]
    return [partition for partition in partitions if "labels" not in store.settled(partition)]


def next_batches(project: Project, store: Store, domains: list[str]) -> list[Partition]:
    """For each domain that has tasks left, the first batch that no build has begun."""
    found = []
    for domain in domains:
        begun = {partition.batch for partition in store.begun(domain)}
        if (batch := next(n for n in count() if n not in begun)) < project.batches(domain):
            found.append(Partition(domain, batch))
    return found


def confirmed(store: Store) -> int:
    return sum(receipts["labels"].counts["confirmed"] for receipts in store.labelled().values())
