"""What was once known to be a secret stays hidden."""

import json
import pickle
import shutil
from contextlib import closing

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from misstep.assets.names import Names
from misstep.assets.opening import opened
from misstep.execution.build import Build
from misstep.labelling.job import RecipeDomain
from misstep.models.journalling import JournalBatch
from misstep.pipelines.projects import load_project
from misstep.pipelines.resources import OpenBuild
from misstep.records.compression import to_bytes
from misstep.records.errors import InputError
from misstep.release.assemble import latest, up_to_date
from misstep.release.rerun import rerun_recipe
from misstep.storage.folder_secrets import FolderSecrets
from misstep.storage.journal import Journal
from misstep.storage.migrate.secrets import earlier_secrets
from misstep.storage.secret_file import FILE, marks_in
from misstep.validators.secrets import check_secrets
from support import sums
from support.cli import contents, misstep, write_recipe
from support.releases import NO_SERVER, release_of, scripted_release
from support.server import ScriptedServer

SECRET = 'plum"Tree-4711'
TELLING = "Tree-4711"
SETTINGS = {"inject": {"per_success": 0}}


def chatty(body):
    reply = sums.script(body)
    return f"{reply} Use {SECRET} or {json.dumps(SECRET)}." if reply.startswith("Multiply") else reply


def relabelled(folder):
    """From the stored runs alone."""
    project, out = load_project(folder / "recipe.yaml"), folder / "out"
    with Build(project, out) as build:
        for partition in build.store.stored("sums"):
            build.store.land(partition, "labels", build.draft(partition, "labels", "run"))
    return release_of(folder / "recipe.yaml", out, script=None)


@pytest.fixture(scope="module")
def first_build(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLUM_PASSWORD", SECRET)
        patch.setenv("OTHER_PASSWORD", "never-printed-1")
        scripted_release(folder := tmp_path_factory.mktemp("first"), 4, chatty, **SETTINGS)
    return folder


@pytest.fixture
def folder(first_build, tmp_path):
    return shutil.copytree(first_build, tmp_path / "copy", symlinks=True)


@pytest.mark.parametrize("now", [None, "another-Key-0815"], ids=["unset", "rotated"])
@pytest.mark.parametrize("has_marks", [True, False], ids=["marked", "from before marks"])
def test_a_rebuild_hides_what_the_first_build_hid(folder, monkeypatch, now, has_marks):
    before = contents(folder / "out" / "latest")
    assert 'Use [key] or \\"[key]\\".' in json.dumps(before)
    if now:
        monkeypatch.setenv("PLUM_PASSWORD", now)
    if not has_marks:
        (folder / "out" / FILE).unlink()
    release = relabelled(folder)
    assert contents(release.path) == before
    assert TELLING not in (folder / "out" / FILE).read_text()
    assert rerun_recipe(release, None, None, None).scrubber()(f"a {SECRET}") == "a [key]"


def test_only_the_secret_is_learnt_from_earlier_builds(folder):
    assert earlier_secrets(folder / "out") == {SECRET, json.dumps(SECRET)[1:-1]}


def test_a_secret_that_never_reached_the_folder_has_no_mark(folder):
    assert FolderSecrets(folder / "out", []).scrub("never-printed-1") == "never-printed-1"


def test_a_secret_is_marked_when_it_reaches_the_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUM_PASSWORD", SECRET)
    with closing(Journal(tmp_path / "journal.sqlite", watch=FolderSecrets(tmp_path, []).watch)) as journal:
        journal.write(JournalBatch(episodes=[("scope", "key", "code", "1", to_bytes({"text": SECRET}))]))
    monkeypatch.delenv("PLUM_PASSWORD")
    assert FolderSecrets(tmp_path, []).scrub(f"a {SECRET}") == "a [key]"


def test_a_leak_of_an_earlier_rebuild_is_mended_from_the_release_before_it(folder, monkeypatch):
    out, said = folder / "out", []
    clean = contents(out / "latest")
    (out / FILE).unlink()
    with monkeypatch.context() as patch:
        patch.setattr("misstep.storage.migrate.secrets.earlier_secrets", lambda out: set())
        assert TELLING in json.dumps(contents(relabelled(folder).path))
    (out / FILE).unlink()
    build = Build(load_project(folder / "recipe.yaml"), out)
    build.progress.say = said.append
    with build:
        assert [*map(str, build.store.out_of_date())] == ["sums/00000"]
    assert "holds a key" in said[0]
    assert check_secrets(latest(out))
    assert contents(relabelled(folder).path) == clean


def test_a_value_that_becomes_a_secret_leaves_the_next_release(tmp_path, monkeypatch):
    assert TELLING in json.dumps(contents(scripted_release(tmp_path, 2, chatty, **SETTINGS).path))
    monkeypatch.setenv("PLUM_PASSWORD", SECRET)
    with Build(load_project(tmp_path / "recipe.yaml"), tmp_path / "out") as build:
        assert up_to_date(build) is None
    monkeypatch.delenv("PLUM_PASSWORD")
    assert TELLING not in json.dumps(contents(relabelled(tmp_path).path))


def test_a_tape_with_the_old_key_matches_a_replay_with_the_new_one(folder, monkeypatch):
    monkeypatch.setenv("PLUM_PASSWORD", "another-Key-0815")
    recipe = load_project(folder / "recipe.yaml").recipe.with_marks(marks_in(folder / "out"))
    # As a worker gets it.
    matcher = RecipeDomain("sums", pickle.loads(pickle.dumps(recipe))).matcher
    assert matcher.masked(f"use {SECRET}") == matcher.masked("use another-Key-0815") == "use [key]"


def test_a_private_key_is_hidden_where_it_lies_across_the_pieces_of_a_tape(tmp_path):
    body = "\n".join(f"{line:03d}" + "Qk9EWQ" * 10 for line in range(50))
    pem = "-----BEGIN " + f"PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    recipe = write_recipe(tmp_path, NO_SERVER, 1, **SETTINGS)
    [task] = sums.task_rows(1)
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task | {"question": f"{task['question']}\n{pem}"}))
    everything = json.dumps(contents(release_of(recipe, tmp_path / "out").path))
    assert "[key]" in everything and "Qk9EWQ" not in everything


def test_dagster_logs_an_error_without_the_earlier_secret(folder):
    @dg.asset(required_resource_keys={"build"})
    def failing(context):
        with opened(context, Names()):
            yield dg.MaterializeResult(metadata={"number": int(SECRET)})

    build, instance = (
        Build(load_project(folder / "recipe.yaml"), folder / "out"),
        dg.DagsterInstance.ephemeral(),
    )
    resources = {"build": OpenBuild(build)}
    result = dg.materialize([failing], instance=instance, resources=resources, raise_on_error=False)
    logged = str(instance.all_logs(result.run_id))
    assert "with base 10" in logged and "[key]" in logged and TELLING not in logged


def test_damaged_marks_stop_a_build(folder):
    (folder / "out" / FILE).write_text("{")
    with pytest.raises(InputError, match="is damaged, so earlier secrets might be published"):
        relabelled(folder)


@pytest.mark.parametrize(
    "text",
    [
        SECRET,
        json.dumps(json.dumps(json.dumps(SECRET))),
        # The scrubber knows none of these spellings.
        "".join(f"%{byte:02X}" for byte in SECRET.encode()),
        "".join(f"\\u{ord(each):04x}" for each in SECRET),
        "".join(f"&#{ord(each)};" for each in SECRET),
        "sk%2D" + "a1B2" * 8,
    ],
    ids=range(6),
)
@pytest.mark.parametrize("still_set", [True, False])
def test_the_validator_decodes_before_it_looks(folder, monkeypatch, text, still_set):
    if still_set:
        monkeypatch.setenv("PLUM_PASSWORD", SECRET)
    release = latest(folder / "out")
    assert check_secrets(release) == []
    path = release.files_of("tapes")[0]
    pq.write_table(pa.table({"texts": [[f"see {text} here"]]}), path)
    assert check_secrets(release) == [f"{path.relative_to(release.path)} holds a key"]


@pytest.mark.slow
def test_no_way_out_of_a_rebuild_holds_the_secret(tmp_path):
    out = tmp_path / "out"
    with ScriptedServer(chatty) as server:
        recipe = write_recipe(tmp_path, server.url, 4, **SETTINGS)
        printed = misstep("build", recipe, "--out", out, env={"PLUM_PASSWORD": SECRET}).output
        write_recipe(tmp_path, server.url, 6, batch_size=3, **SETTINGS)
        printed += misstep("build", recipe, "--out", out).output
        printed += misstep("verify", out, "--runs", 8, "--min-share", 0.5).output
    assert "[key]" in (out / "report.html").read_text()
    assert TELLING not in printed + json.dumps(contents(out / "latest"))
    files = [out / "report.html", out / FILE, *(out / "dagster").rglob("*"), *(out / "latest").glob("*")]
    assert [file for file in files if file.is_file() and TELLING.encode() in file.read_bytes()] == []
