"""Puts a validated release on the Hub, where it appears in one step, is checked, and is then tagged."""

import re
from collections.abc import Mapping
from typing import Any

from misstep.models.retry import Again, retried_sync, retry_after
from misstep.models.telemetry import turn_off_telemetry
from misstep.recipe.operation import PublishSpec
from misstep.records.errors import InputError, MisstepError
from misstep.release.publishing.changes import (
    Changes,
    Publication,
    changes,
    losses,
    not_of_a_release,
    refuse_losses,
)
from misstep.release.release import Release

# The Hub advises under 100 files a commit. More go through a pull request, which is merged at once.
FILES_PER_COMMIT = 99
ATTEMPTS = 9
_LONGEST_WINDOW = 3600
# 412 and 409: someone else committed or tagged first, so the repo is read again.
_RETRIED = frozenset({408, 409, 412, 429})
_NEEDS = "The token needs write access there, and the account needs storage to spare."


def hub_token() -> str:
    turn_off_telemetry()
    from huggingface_hub import get_token

    token = get_token()
    if not token:
        raise InputError(
            "Publishing needs a Hugging Face token with write access. Set HF_TOKEN, or run `hf auth login`."
        )
    return str(token)


def publish(release: Release, target: PublishSpec, dry_run: bool = False) -> Publication:
    """The caller has validated the release. Each attempt starts afresh from what the repo holds."""
    token = hub_token()
    import httpx2
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    repo = _Repo(HfApi(token=token), target, release)

    def attempt() -> Publication:
        """Xet, which uploads the large files, raises Python's own errors."""
        commits = repo.commits
        try:
            return repo.bring_up_to_date(dry_run)
        except PermissionError as error:
            raise InputError(f"Cannot upload to {target.repo} ({error}). {_NEEDS}") from None
        except (HfHubHTTPError, httpx2.TransportError, RuntimeError, ConnectionError, TimeoutError) as error:
            # The client wraps a failed file upload in a RuntimeError.
            cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        problem, wait = type(cause).__name__, 0.0
        response = getattr(cause, "response", None)
        if response is not None:
            _refuse_if_final(response.status_code, target, getattr(cause, "server_message", None))
            problem, wait = (
                f"HTTP {response.status_code}",
                asked_pause(response.status_code, response.headers),
            )
        # A commit that goes through earns another attempt, so that a rate limit ends no long upload.
        raise Again(problem, wait=wait, free=repo.commits > commits)

    try:
        return retried_sync(attempt, ATTEMPTS)
    except Again as problem:
        raise MisstepError(
            f"Cannot publish to {target.repo} ({problem}, {ATTEMPTS} attempts). It is safe to try again."
        ) from None


def asked_pause(status: int, headers: Mapping[str, str]) -> float:
    """The Hub gives the seconds until its limit resets as `RateLimit: "api";r=0;t=55`."""
    pause = retry_after(headers.get("Retry-After"))
    reset = re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    if status == 429 and reset:
        return max(pause, min(int(reset[1]) + 1, _LONGEST_WINDOW))
    return pause


def _refuse_if_final(status: int, target: PublishSpec, said: str | None) -> None:
    said = said or "no reason given"
    if status == 401:
        raise InputError(
            f"The Hub refused the token for {target.repo} (HTTP 401). It needs write access there."
        )
    if status == 403:
        raise InputError(f"The Hub refused {target.repo} (HTTP 403): {said.rstrip('.')}. {_NEEDS}")
    if status < 500 and status not in _RETRIED:
        raise MisstepError(f"The Hub refused {target.repo} (HTTP {status}): {said}")


class _Repo:
    def __init__(self, api: Any, target: PublishSpec, release: Release) -> None:
        self._api, self._target, self._release = api, target, release
        self._where = {"repo_id": target.repo, "repo_type": "dataset"}
        self._tag = release.manifest.release
        self._sent = Changes([], [])
        self._requests: dict[str | None, int] = {}
        """The open pull request that was begun on each commit."""
        self.commits = 0

    def bring_up_to_date(self, dry_run: bool) -> Publication:
        url = f"{self._api.endpoint}/datasets/{self._target.repo}"
        info = self._info()
        if info is None:
            if dry_run:
                return Publication(url, self._tag, changes(self._release, {}))
            self._api.create_repo(**self._where, private=self._target.private, exist_ok=True)
            info = self._api.repo_info(**self._where)
        elif self._is_tagged():
            return Publication(url, self._tag, self._sent)
        else:
            self._check_target(info)
        due = self._changes_at(info.sha)
        if dry_run:
            return Publication(url, self._tag, due)
        self._api.create_tag(**self._where, tag=self._tag, revision=self._send(due, info.sha))
        return Publication(url, self._tag, self._sent)

    def _check_target(self, info: Any) -> None:
        if self._target.private and info.private is False:
            raise InputError(
                f"{self._target.repo} is public. To publish there, pass --public or set `private: false`."
            )
        if not self._target.allow_shrink:
            refuse_losses(self._tag, self._target, self._losses(info))

    def _send(self, due: Changes, parent: str) -> str:
        """The commit that holds the release."""
        if not due:
            return parent
        self._sent = due
        if len(due.upload) + len(due.delete) > FILES_PER_COMMIT:
            commit = self._merged(parent)
        else:
            commit = self._commit(due, parent_commit=parent).oid
        self._check_arrival(commit)
        return commit

    def _info(self) -> Any:
        from huggingface_hub.errors import HfHubHTTPError

        try:
            return self._api.repo_info(**self._where)
        except HfHubHTTPError as error:
            if error.response.status_code == 404:
                return None
            raise

    def _losses(self, info: Any) -> list[str]:
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

        url = f"{self._api.endpoint}/datasets/{self._target.repo}/resolve/{info.sha}/manifest.json"
        headers = build_hf_headers(token=self._api.token)
        reply = get_session().get(url, headers=headers, follow_redirects=True, timeout=60)
        manifest = b""
        if reply.status_code != 404:
            hf_raise_for_status(reply)
            manifest = reply.content
        foreign = not_of_a_release(self._changes_at(info.sha).delete, manifest)
        return losses(self._release, manifest) + foreign

    def _is_tagged(self) -> bool:
        if all(tag.name != self._tag for tag in self._api.list_repo_refs(**self._where).tags):
            return False
        # By its name, since an annotated tag's own hash is no commit.
        if self._changes_at(self._tag):
            raise MisstepError(f"{self._target.repo} already has a tag {self._tag}, with other files.")
        return True

    def _changes_at(self, revision: str | None) -> Changes:
        tree = self._api.list_repo_tree(**self._where, revision=revision, recursive=True) if revision else ()
        return changes(self._release, {entry.path: entry for entry in tree if hasattr(entry, "blob_id")})

    def _check_arrival(self, revision: str) -> None:
        if wrong := self._changes_at(revision):
            names = ", ".join([*wrong.upload, *wrong.delete][:3])
            raise MisstepError(
                f"What arrived in {self._target.repo} is not the release ({names}). It is not tagged."
            )

    def _merged(self, parent: str | None) -> str:
        """Readers see nothing until the merge. A later attempt carries on with the same pull request."""
        number = self._requests.get(parent)
        for part in self._changes_at(f"refs/pr/{number}" if number else parent).in_parts(FILES_PER_COMMIT):
            if number:
                self._commit(part, revision=f"refs/pr/{number}")
            else:
                number = self._commit(part, parent_commit=parent, create_pr=True).pr_num
                self._requests[parent] = number
        self._check_arrival(f"refs/pr/{number}")
        self._api.merge_pull_request(**self._where, discussion_num=number)
        return str(self._api.repo_info(**self._where).sha)

    def _commit(self, due: Changes, **where: Any) -> Any:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        operations = [CommitOperationAdd(name, self._release.path / name) for name in due.upload]
        deletions = [CommitOperationDelete(name) for name in due.delete]
        commit = self._api.create_commit(
            **self._where,
            **where,
            operations=[*operations, *deletions],
            commit_message=f"Release {self._tag}",
        )
        self.commits += 1
        return commit
