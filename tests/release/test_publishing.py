import os
import subprocess
import sys

import pytest
from hf_xet import XetAuthenticationError
from huggingface_hub import HfApi, constants

from misstep.execution.build import Build
from misstep.models import retry
from misstep.pipelines.projects import load_project
from misstep.recipe.operation import PublishSpec
from misstep.records.errors import InputError, MisstepError
from misstep.release.assemble import assemble
from misstep.release.publishing import hub as publishing
from misstep.validators.release import publish_if_valid
from support.hub import TOKEN, Hub
from support.releases import scripted_release

TARGET = PublishSpec(repo="org/set")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return [scripted_release(tmp_path_factory.mktemp("r"), tasks, batch_size=6) for tasks in (12, 5)]


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield hub


def files_of(release):
    return {name: (release.path / name).read_bytes() for name in [*release.manifest.files, "manifest.json"]}


def test_one_private_tagged_commit_and_no_change_when_repeated(hub, releases):
    first = publishing.publish(releases[0], TARGET)
    assert hub.private is True
    assert hub.commits[hub.tags[first.tag]] == files_of(releases[0]) | {".gitattributes": b""}
    assert not publishing.publish(releases[0], TARGET).changes
    assert len(hub.commits) == 2


def test_stale_data_goes_and_other_files_stay(hub, releases):
    old = publishing.publish(releases[0], TARGET)
    hub.commit(hub.commits[hub.head] | {"LICENSE": b"mine"})
    for dry_run in (True, False):
        with pytest.raises(InputError, match=r"sums has 5 tasks in place of 12; .* --allow-shrink"):
            publishing.publish(releases[1], TARGET, dry_run)
    assert publishing.publish(releases[1], TARGET.model_copy(update={"allow_shrink": True})).changes.delete
    assert hub.commits[hub.head] == files_of(releases[1]) | {".gitattributes": b"", "LICENSE": b"mine"}
    assert files_of(releases[0]).items() <= hub.commits[hub.tags[old.tag]].items()


@pytest.mark.parametrize("has_a_release", [False, True])
def test_data_that_no_release_put_there_is_not_deleted_unasked(hub, releases, has_a_release):
    publishing.publish(releases[1], TARGET)
    mine = {"data/train.csv": b"mine"}
    hub.commit(hub.commits[hub.head] | mine if has_a_release else mine)
    with pytest.raises(InputError, match=r"no release put there \(1, such as data/train.csv\)"):
        publishing.publish(releases[0], TARGET)
    assert hub.commits[hub.head]["data/train.csv"] == b"mine"


def test_hiccups_are_retried_without_a_second_commit(hub, releases):
    hub.failures = [
        ("/create", 503, False),
        ("/commit/", 429, False),
        ("/commit/", 502, True),
        ("/tag/", 500, True),
    ]
    tag = publishing.publish(releases[1], TARGET).tag
    assert (hub.failures, len(hub.commits), hub.tags[tag]) == ([], 2, hub.head)


def test_many_files_go_in_small_commits_and_appear_at_once(hub, releases, monkeypatch):
    publishing.publish(releases[1], TARGET)
    monkeypatch.setattr(publishing, "FILES_PER_COMMIT", 4)
    monkeypatch.setattr(publishing, "ATTEMPTS", 3)
    hub.largest_commit = 0
    hub.failures = [("/commit/refs", 429, False), ("/commit/refs", 502, True), ("/merge", 502, True)]
    tag = publishing.publish(releases[0], TARGET).tag
    assert (hub.failures, hub.requests, hub.largest_commit, hub.tags[tag]) == ([], {}, 4, hub.head)
    assert hub.history[1:] == [files_of(each) | {".gitattributes": b""} for each in reversed(releases)]


def test_a_large_release_that_arrives_damaged_is_not_merged(hub, releases, monkeypatch):
    monkeypatch.setattr(publishing, "FILES_PER_COMMIT", 20)
    hub.corrupt = True
    with pytest.raises(MisstepError, match="not tagged"):
        publishing.publish(releases[1], TARGET)
    assert hub.history == [{".gitattributes": b""}]


def test_what_arrives_damaged_is_not_tagged(hub, releases):
    hub.corrupt = True
    with pytest.raises(MisstepError, match="not tagged"):
        publishing.publish(releases[1], TARGET)
    assert hub.tags == {}


def test_a_tag_that_points_elsewhere_or_a_public_repo_is_refused(hub, releases):
    publishing.publish(releases[0], PublishSpec(repo="org/set", private=False))
    with pytest.raises(InputError, match="is public"):
        publishing.publish(releases[1], TARGET)
    hub.tags[releases[1].manifest.release] = hub.head
    with pytest.raises(MisstepError, match="already has a tag"):
        publishing.publish(releases[1], TARGET)


def test_a_dry_run_a_bad_token_and_an_invalid_release_send_nothing(hub, releases, monkeypatch, tmp_path):
    assert "manifest.json" in publishing.publish(releases[1], TARGET, dry_run=True).changes.upload
    broken = scripted_release(tmp_path, 2)
    (broken.path / "README.md").write_text("edited")
    with pytest.raises(MisstepError, match="not valid"):
        publish_if_valid(broken, TARGET)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(InputError, match="refused the token"):
        publishing.publish(releases[1], TARGET)
    assert hub.commits == {}


def test_load_dataset_reads_a_config_at_a_tag(hub, releases, tmp_path):
    tag = publishing.publish(releases[0], TARGET).tag
    publishing.publish(releases[1], TARGET.model_copy(update={"allow_shrink": True}))
    # The client asks a fixed host for Parquet exports, and counts downloads at another. Neither is ours.
    program = f"""
import datasets
datasets.config.USE_PARQUET_EXPORT = False
print(sum(datasets.load_dataset("org/set", "replays", revision={tag!r}).num_rows.values()))"""
    env = os.environ | hub.env(tmp_path) | {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == str(sum(releases[0].manifest.configs["replays"].values())), done.stderr


def test_a_rate_limit_is_waited_out():
    headers = {"RateLimit": '"api";r=0;t=217'}
    assert (publishing.asked_pause(429, headers), publishing.asked_pause(503, headers)) == (218, 0)


def test_no_release_is_assembled_while_a_partition_is_stale(tmp_path):
    scripted_release(tmp_path, 4, batch_size=2)
    (tmp_path / "out" / "partitions" / "sums" / "00001" / "votes" / "receipt.json").unlink()
    with pytest.raises(MisstepError, match="it would lose sums/00001"):
        assemble(Build(load_project(tmp_path / "recipe.yaml"), tmp_path / "out"))


def test_xets_network_errors_are_retried_and_its_refusal_is_explained(hub, releases, monkeypatch):
    errors = [XetAuthenticationError("denied"), ConnectionError(), TimeoutError()]
    upload = HfApi.preupload_lfs_files

    def upload_or_fail(*args, **kwargs):
        if errors:
            raise errors.pop(0)
        upload(*args, **kwargs)

    monkeypatch.setattr(HfApi, "preupload_lfs_files", upload_or_fail)
    with pytest.raises(InputError, match=r"denied.*write access"):
        publishing.publish(releases[1], TARGET)
    tag = publishing.publish(releases[1], TARGET).tag
    assert not errors and files_of(releases[1]).items() <= hub.commits[hub.tags[tag]].items()


def test_a_full_quota_is_not_blamed_on_the_token(hub, releases, monkeypatch):
    answer, full = hub.answer, (403, {"error": "Private repository storage limit reached"})
    monkeypatch.setattr(hub, "answer", lambda *asked: full if "/batch" in asked[1] else answer(*asked))
    with pytest.raises(InputError, match=r"refused org/set \(HTTP 403\): Private repository storage limit"):
        publishing.publish(releases[1], TARGET)
