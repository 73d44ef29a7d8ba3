# /// script
# dependencies = ["bespokelabs-curator==0.1.*"]
# ///
"""Episodes of four dependent calls, as four passes over a data set. Arguments: URL, episodes, slots."""

import os
import sys
from importlib.util import find_spec
from typing import Any


def stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError(f"The benchmark talks to its own server alone, not to {arguments[0]}.")


def main(url: str, episodes: int, slots: int) -> None:
    sys.addaudithook(stay_on_loopback)
    # No telemetry, and no download of a price list or a tokenizer: LiteLLM bundles both.
    (litellm,) = find_spec("litellm").submodule_search_locations
    os.environ["TIKTOKEN_CACHE_DIR"] = f"{litellm}/litellm_core_utils/tokenizers"
    os.environ |= {"TELEMETRY_ENABLED": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    os.environ |= {"CURATOR_VIEWER": "0", "CURATOR_CACHE_DIR": "cache", "HF_HUB_OFFLINE": "1"}
    from bespokelabs import curator

    class Step(curator.LLM):
        def prompt(self, row: dict[str, Any]) -> str:
            return str(row["text"])

        def parse(self, row: dict[str, Any], response: str) -> dict[str, str]:
            return {"text": f"{row['text']}\n{response}"}

    limits = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**10}
    server = {"base_url": url, "api_key": "none", "max_concurrent_requests": slots}
    rows = [{"text": f"Task {number}"} for number in range(episodes)]
    for _ in range(4):
        rows = Step("sim", backend="openai", backend_params=server | limits)(rows).dataset


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
