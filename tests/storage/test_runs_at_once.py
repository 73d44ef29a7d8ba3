"""Two runs on one output folder. Each test runs on a disk, and at a URL from two machines."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from misstep.execution.build import Build
from misstep.execution.progress import Progress
from misstep.labelling.project import Partition
from misstep.models.journalling import JournalBatch, Scope
from misstep.models.usage import Usage
from misstep.pipelines.projects import load_project
from misstep.records.errors import InputError
from misstep.storage import location, mirror
from misstep.storage.journal import Journal
from misstep.storage.lock import EVERYTHING
from misstep.storage.secret_file import SecretFile, marks_in
from misstep.storage.state import State
from support.cli import write_recipe
from support.processes import wait_for
from support.releases import NO_SERVER

FIRST, SECOND = Partition("sums", 0), Partition("sums", 1)


@pytest.fixture(params=["disk", "url"])
def outs(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return [tmp_path / "out"] * 2
    monkeypatch.setenv("MISSTEP_CACHE", str(tmp_path / "cache"))
    first = location.out_folder((tmp_path / "out").as_uri())
    second = first.with_name("another machine's")
    second.mkdir()
    (second / ".url").write_bytes((first / ".url").read_bytes())
    return first, second


@pytest.fixture
def project(tmp_path):
    return load_project(write_recipe(tmp_path, NO_SERVER, 4, batch_size=2))


def spend(build, partition, scope):
    with closing(Journal(build.store.journal)) as journal:
        journal.entries(Scope(scope, partition=str(partition)))
        calls, spent = [(scope, "key", b"reply", None, None)], {("worker", "rollouts"): Usage(calls=1)}
        journal.write(JournalBatch(calls=calls, spending=spent))


def test_runs_work_on_different_partitions_at_once_and_all_that_they_spend_counts(project, outs):
    with Build(project, outs[0]) as one, Build(project, outs[1]) as other:
        with one.holding([FIRST]), other.holding([SECOND]):
            spend(one, FIRST, "a")
            spend(other, SECOND, "b")
            other.store.land(SECOND, "tasks", other.draft(SECOND, "tasks", "run"))
        with one.holding([SECOND]), closing(Journal(one.store.journal)) as journal:
            assert journal.spending() == {("worker", "rollouts"): Usage(calls=2)}
            assert journal.entries(Scope("b", partition="sums/00007")) == {"key": b"reply"}
            assert one.store.landed(SECOND, "tasks")
    assert [path.name for path in sorted(outs[0].glob("journal/sums/*"))] == ["00000.sqlite", "00001.sqlite"]


def test_a_run_learns_what_the_run_beside_it_spends(project, outs, monkeypatch):
    monkeypatch.setattr(mirror, "FETCH_EVERY", 0.05)
    with Build(project, outs[0]) as one, Build(project, outs[1]) as other:
        spend(other, SECOND, "b")
        wait_for(one.spending)
        assert one.spending() == {("worker", "rollouts"): Usage(calls=1)}


@pytest.mark.parametrize(
    ("held", "wanted"),
    [
        (lambda build: build.holding([FIRST, SECOND]), lambda build: build.holding([SECOND])),
        (lambda build: build.holding([FIRST]), lambda build: build.store.holding_all()),
        (Build.alone, Build.alone),
        (lambda build: build.holding([]), lambda build: build.store.holding([EVERYTHING])),
    ],
)
def test_a_run_waits_for_what_another_holds_and_never_for_itself(project, outs, held, wanted):
    waiting, order = threading.Event(), []

    def wait():
        with wanted(Build(project, outs[1], Progress(lambda message: waiting.set()))):
            order.append("second")

    with ThreadPoolExecutor() as threads, Build(project, outs[0]) as build, held(build), held(build):
        done = threads.submit(wait)
        assert waiting.wait(30)
        order.append("first")
    done.result()
    assert order == ["first", "second"]


def test_no_update_of_the_state_or_the_marks_is_lost(outs):
    files = [SecretFile(out) for out in outs]

    def update(number, name):
        State.update(outs[number], published={name: "v1"})
        files[number].remember(name, name.encode())

    names = ["first-secret-1", "second-secret-2"]
    with ThreadPoolExecutor() as threads:
        list(threads.map(update, range(2), names))
    assert State.read(outs[0]).published == dict.fromkeys(names, "v1")
    assert all(any(marks_in(outs[0]).spans(name.encode())) for name in names)


def test_a_change_counts_once_however_often_it_is_fetched_or_folded_in(project, outs):
    with Build(project, outs[0]) as one:
        spend(one, FIRST, "a")
    with Build(project, outs[1]) as other:
        spend(other, SECOND, "b")
        with mirror.changing(other.out, *other.store.journal_paths):
            pass
        spend(other, SECOND, "c")
    for out in (*outs, *outs):
        assert Build(project, out).spending() == {("worker", "rollouts"): Usage(calls=3)}


@pytest.mark.parametrize(
    "url", ["s3://id:hunter2@bucket/x", "s3://id:hun/ter2@bucket/x", "az://c/x?sig=hunter2"]
)
def test_a_url_with_credentials_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="environment") as refusal:
        location.out_folder(url)
    assert "ter2" not in str(refusal.value)
