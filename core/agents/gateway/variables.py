"""The environment variables of a command: the gateway's address, no secrets, and no telemetry."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from misstep.records.key_shapes import KEY_PATTERN
from misstep.records.scrub import known_secrets

STAND_IN_KEY = "misstep-stand-in"
QUESTION, BASE_URL = "{{question}}", "{{base_url}}"
"""In a command's arguments, for a program that does not read stdin or the variables."""
_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE")
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
_SECRET_NAME = re.compile(
    r"(KEYS?|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?)\d*(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|JWT|PASS|PAT|DSN|COOKIES?|HEADERS|CONNECTION_STRING)(_|$)|_PWD$",
    re.I,
)
# Clouds' credentials, the way into the build's own Ray, and switches that lead past the gateway.
_WITHHELD_NAME = re.compile(
    r"(AWS|AZURE|ARM|MSI|IDENTITY|GOOGLE|GCLOUD|GCP|CLOUDSDK|VERTEXAI|OCI|IBMCLOUD|ALIBABA_CLOUD"
    r"|RAY|CLAUDE_CODE_USE)_|KUBECONFIG$|MISSTEP_(DATABASE|ENV)$"
)
_SECRET_VALUE = re.compile(rf"{KEY_PATTERN}|://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY-----")
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "NO_COLOR": "1",
    "PYTHONIOENCODING": "utf-8",
    "AWS_EC2_METADATA_DISABLED": "true",
    # Claude Code. Its attribution header puts a hash of each request in the system prompt.
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    # Other agents and frameworks.
    "AGNO_TELEMETRY": "false",
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "GEMINI_TELEMETRY_ENABLED": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "true",
    "OTEL_SDK_DISABLED": "true",
    # Package managers that start them.
    "NO_UPDATE_NOTIFIER": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
}
_IN_WORKSPACE = {
    # Claude Code, as root, asks for permission unless it is told so.
    "IS_SANDBOX": "1",
    # mini-swe-agent would ask for a key.
    "MSWEA_CONFIGURED": "true",
    "MSWEA_SILENT_STARTUP": "1",
}


def shared_variables(key_variables: Collection[str]) -> dict[str, str]:
    """What every episode's command gets. `key_variables` are the recipe's `api_key_env` names."""
    secrets = known_secrets(key_variables)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name in key_variables or _SECRET_NAME.search(name) or _WITHHELD_NAME.match(name))
        and not (_SECRET_VALUE.search(value) or any(secret in value for secret in secrets))
    }
    return kept | _SETTINGS | proxy_bypass(kept) | dict.fromkeys(_KEYS, STAND_IN_KEY)


def workspace_variables(private: str) -> dict[str, str]:
    """A command in a workspace inherits nothing. Its own files go to `private`, apart from the task's."""
    folders = (
        "CLAUDE_CONFIG_DIR",
        "CLAUDE_CODE_TMPDIR",
        "CODEX_HOME",
        "MSWEA_GLOBAL_CONFIG_DIR",
        "XDG_STATE_HOME",
    )
    return _SETTINGS | dict.fromkeys(_KEYS, STAND_IN_KEY) | dict.fromkeys(folders, private) | _IN_WORKSPACE


def gateway_variables(url: str) -> dict[str, str]:
    return dict.fromkeys(_URLS, url)


def filled_in(arguments: Sequence[str], question: str, url: str) -> list[str]:
    return [each.replace(BASE_URL, url).replace(QUESTION, question) for each in arguments]


def proxy_bypass(variables: Mapping[str, str]) -> dict[str, str]:
    """The settings that keep a client from sending the gateway's requests through a proxy."""
    found = {}
    for name in ("no_proxy", "NO_PROXY"):
        kept = variables.get(name) or variables.get(name.swapcase()) or ""
        direct = kept == "*" or "127.0.0.1" in kept.split(",")
        found[name] = kept if direct else f"{kept},127.0.0.1".lstrip(",")
    return found
