"""Lists and downloads the files of a dataset on the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from misstep.models.telemetry import turn_off_telemetry
from misstep.reading import hub_layout
from misstep.records.errors import InputError
from misstep.records.ids import digest
from misstep.tasks import limits

_CONVERTED = "refs/convert/parquet"
_TIMEOUT = 20


class _Unreachable(InputError):
    """The Hub gave no answer, so an earlier download may serve."""


@dataclass(frozen=True, slots=True)
class HubSplit:
    repo: str
    commit: str
    sizes: dict[str, int]
    """By file, in order."""
    licence: str | None

    def download(self, limited: bool = True) -> Iterator[tuple[str, Path]]:
        """Each file's name and local copy. A file is fetched only when the rows before it are used up."""
        from huggingface_hub import hf_hub_download

        for file, size in self.sizes.items():
            name = f"{self.repo}/{file}"
            limits.check_size(name, size * limited)
            with _translated(self.repo, self.commit):
                path = hf_hub_download(self.repo, file, repo_type="dataset", revision=self.commit)
            yield name, Path(path)


def find_split(
    repo: str, config: str | None, split: str | None, revision: str | None, warnings: list[str]
) -> HubSplit:
    turn_off_telemetry()
    from huggingface_hub import constants

    note = Path(constants.HF_ASSETS_CACHE, "misstep", f"{digest(repo, config, split, revision)}.json")
    try:
        found = _listed(repo, config, split, revision)
    except _Unreachable as unreachable:
        try:
            found = HubSplit(**orjson.loads(note.read_bytes()))
        except (OSError, ValueError, TypeError):
            raise unreachable from None
        warnings.append(f"Hub dataset {repo}: the Hub cannot be reached, so the last download is used.")
    else:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_bytes(orjson.dumps(found))
    if any("/partial-" in file for file in found.sizes):
        warnings.append(
            f"Hub dataset {repo}: the Hub's Parquet copy holds only the first part of this split."
        )
    return found


def _listed(repo: str, config: str | None, split: str | None, revision: str | None) -> HubSplit:
    with _translated(repo, revision):
        info = _info(repo, revision)
    card = info.card_data.to_dict() if info.card_data else {}
    entries = [entry for entry in card.get("configs") or () if isinstance(entry, dict)]
    sizes = _sizes(info)
    if revision == _CONVERTED:
        configs = hub_layout.converted(list(sizes))
    else:
        # Only a loading script knows what its files mean, and scripts are never run.
        scripted = f"{repo.rpartition('/')[2]}.py" in sizes and not entries
        configs = {} if scripted else hub_layout.declared(list(sizes), entries)
    if (
        revision is None
        and (not configs or (config and config not in configs))
        and (copy := _parquet_copy(repo))
    ):
        info, sizes = copy, _sizes(copy)
        configs = hub_layout.converted(list(sizes))
    files = hub_layout.choose(configs, repo, config, split, hub_layout.default_config(entries))
    licence = card.get("license")
    licence = ", ".join(map(str, licence)) if isinstance(licence, list) else licence
    return HubSplit(repo, info.sha, {file: sizes[file] for file in files}, str(licence) if licence else None)


def _info(repo: str, revision: str | None) -> Any:
    from huggingface_hub import HfApi

    return HfApi().dataset_info(repo, revision=revision, files_metadata=True, timeout=_TIMEOUT)


def _parquet_copy(repo: str) -> Any:
    from huggingface_hub.errors import RevisionNotFoundError

    with _translated(repo, _CONVERTED), suppress(RevisionNotFoundError):
        return _info(repo, _CONVERTED)


def _sizes(info: Any) -> dict[str, int]:
    return {file.rfilename: file.size or 0 for file in info.siblings or ()}


@contextmanager
def _translated(repo: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    where = f"Hub dataset {repo}"
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.HFValidationError:
        raise InputError(f"tasks.hub: {repo!r} is not a dataset's id. Write it as owner/name.") from None
    except errors.GatedRepoError:
        raise InputError(f"{where}: it is gated. Accept its terms on its page, then {log_in}.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{where}: there is no such dataset. Check the id. If it is private, {log_in}."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{where}: there is no revision {revision!r}. Fix tasks.revision.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403):
            raise InputError(f"{where}: access was refused ({status}). Check your token: {log_in}.") from None
        raise _Unreachable(f"{where}: the Hub answered with status {status}. Try again later.") from None
    except Exception as error:  # The client's transports each raise their own kinds.
        cause = str(error).partition("\n")[0][:160] or type(error).__name__
        raise _Unreachable(
            f"{where}: it cannot be downloaded ({cause}). Check the connection and HF_HUB_OFFLINE, "
            "or download the file elsewhere and name it in tasks.path."
        ) from None
