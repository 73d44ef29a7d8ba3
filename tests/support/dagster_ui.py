"""Asks a running Dagster webserver for what its pages ask."""

import json
import time
import urllib.request

from support import processes

_BACKFILL = """
mutation ($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    ... on LaunchBackfillSuccess { backfillId }
    ... on PythonError { message }
  }
}"""
_STATUS = """
query ($id: String!) {
  partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status runs { status } } }
}"""
_KEYS = (
    "query ($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { ... on AssetNode { partitionKeys } } }"
)
_SUCCEEDED = "{ runsOrError(filter: {statuses: [SUCCESS]}) { ... on Runs { results { jobName } } } }"
STAGES = ("tasks", "rollouts", "injections", "repairs", "replays", "votes", "labels")


def _ask(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as response:
        [answer] = json.load(response)["data"].values()
    return answer


def partition_keys(url, *prefix):
    """None until the server is up, and a sensor has added them."""
    try:
        return _ask(url, _KEYS, key={"path": [*prefix, "labels"]}).get("partitionKeys")
    except OSError:
        return None


def launch_backfill(url, *prefix):
    """Of every partition of the seven assets. Returns its id."""
    assets = [{"path": [*prefix, stage]} for stage in STAGES]
    answer = _ask(
        url, _BACKFILL, params={"assetSelection": assets, "partitionNames": partition_keys(url, *prefix)}
    )
    assert "backfillId" in answer, answer
    return answer["backfillId"]


def ended(url, backfill):
    """Its status and its runs, or None while it goes on."""
    answer = _ask(url, _STATUS, id=backfill)
    return None if answer["status"] == "REQUESTED" else answer


def released(url):
    """The release jobs that have succeeded."""
    return {run["jobName"] for run in _ask(url, _SUCCEEDED)["results"] if "release" in run["jobName"]}


def wait_for(condition, seconds):
    """Asks once a second, since each answer costs the server some work."""
    return processes.wait_for(lambda: time.sleep(1) or condition(), seconds)
