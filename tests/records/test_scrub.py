import base64
import hashlib
import html
import json
import os
import random
import shlex
import string
import uuid
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep.records.marks import Marks
from misstep.records.scrub import Scrubber, known_secrets
from misstep.records.spellings import as_bytes, usual_spellings


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX = made_up(32, "0123456789abcdef")
PASSWORD = "pa\"ss'w\\rd &é/9+"
PEM = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", made_up(64), made_up(60), "-----END PRIVATE KEY-----"])
KEYS = [
    f"sk-{made_up(30)}",
    f"glpat-{made_up(20)}",
    f"npm_{made_up(36)}",
    f"dapi{HEX}",
    f"rk_live_{made_up(24)}",
]
SPELLINGS = {
    "plain": str,
    "json": lambda text: json.dumps(text)[1:-1],
    "json in json": lambda text: json.dumps(json.dumps(text, ensure_ascii=False)[1:-1])[1:-1],
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "url": quote,
    "form": quote_plus,
    "url in url": lambda text: quote(quote(text, safe="")),
    "html": html.escape,
    "shell": lambda text: shlex.quote(f" {text} ")[2:-2],
    "wrapped": lambda text: f"{text[:5]}\n{text[5:]}",
    "grep": lambda text: f"{text[:2]}\x1b[m\x1b[K{text[2:]}",
}


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("DJANGO_SECRET_KEY", "django-insecure-words-only", None),
        ("AZURE_OPENAI_KEY", HEX, None),
        ("SECRET_KEY_BASE", HEX, None),
        ("openai_api_key_2", HEX, None),
        ("PGPASSWORD", 'hun"ter2', None),
        ("DB_PASS", "s3cretword", None),
        ("DATABASE_URL", "postgres://app:p%40ssw0rd@db/app", ["p%40ssw0rd", "p@ssw0rd"]),
        ("POSTGRES_PASSWORD", "postgres", []),
        ("OPENAI_API_VERSION", "2024-02-15-preview", []),
        ("TOKENIZER_NAME", "meta-llama/Llama-3.1-8B", []),
        ("TOKEN_URL", "https://example.org/oauth2/token", []),
        ("MAX_TOKENS", "100000000", []),
        ("SSH_KEY", __file__, []),
    ],
)
def test_which_variables_are_secrets(monkeypatch, name, value, secrets):
    monkeypatch.setattr(os, "environ", {name: value})
    assert known_secrets() == ([value] if secrets is None else secrets)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_password_is_hidden_however_it_is_printed(spell):
    scrub, text = Scrubber([PASSWORD]), f"<{spell(PASSWORD)}>"
    assert scrub(text) == "<[key]>"
    assert scrub.suspects(json.dumps(text, ensure_ascii=False))
    assert scrub.finds_private(text.encode())


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_hidden_in_a_basic_auth_header(user):
    encoded = base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()
    before, after = Scrubber([PASSWORD])(encoded).split("[key]")
    assert len(before) <= 6 and len(after.rstrip("=")) <= 1


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(min_size=8, max_size=20), st.integers(1, 3), st.booleans())
def test_scrubbed_json_is_still_json(tail, layers, ascii_only):
    secret = text = f"Zq{tail}"
    for _ in range(layers):
        text = json.dumps({"v": text}, ensure_ascii=ascii_only)
    text = Scrubber([secret])(text)
    for _ in range(layers):
        text = json.loads(text)["v"]
    assert text == "[key]"


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:4])
@pytest.mark.parametrize(
    "before", ["", "\x1b[32m", "\\u001b[1;32m", "Bearer%20", "%2520", "\\n", "\\u0022", "="]
)
@pytest.mark.parametrize("after", ["", ",", '\\"', "\x1b[0m", "&x=1"])
def test_a_key_is_known_by_its_shape_wherever_it_stands(key, before, after):
    assert Scrubber()(f"{before}{key}{after}") == f"{before}[key]{after}"


def test_a_private_key_a_key_that_grep_coloured_and_a_coloured_home_are_hidden():
    scrub = Scrubber()
    assert scrub(f"a\n{PEM}\nb") == "a\n[key]\nb"
    assert scrub(f"\x1b[1mé\x1b[m \x1b[31msk-\x1b[m\x1b[K{made_up(30)}!") == "\x1b[1mé\x1b[m \x1b[31m[key]!"
    assert scrub("\x1b[34m/home/kim/a") == "\x1b[34m~/a"


@pytest.mark.parametrize(
    "text",
    [
        f"commit {hashlib.sha1(b'a').hexdigest()} sourcegraph sha256:{hashlib.sha256(b'a').hexdigest()}",
        f'{{"idempotency_key": "{uuid.UUID(HEX)}", "cache_key": "{HEX}"}}',
        f"1234567890123456|{uuid.UUID(HEX)}\n",
        "a risk-assessment-for-the-whole-task-list, and the password is swordfish99",
        "curl -u admin:letmein123 http://localhost",
        "ACCAGGTTACCAGGTTACCA",
        'if line == "-----BEGIN ' + 'PRIVATE KEY-----":\n' + "    read(line)\n" * 9 + "END PRIVATE KEY-----",
        f"{made_up(80)}/EAAA{made_up(30)}+{made_up(80)}",
        "half of a pair: \ud83d and more",
    ],
    ids=range(9),
)
def test_ordinary_text_is_left_alone(text):
    assert Scrubber([PASSWORD])(text) == text


@pytest.fixture(scope="module")
def marks():
    return Marks("salt").adding(map(as_bytes, [HEX, *usual_spellings(PASSWORD)]))


@pytest.mark.parametrize("at", [0, 1, 2**15 - 33, 2**15 - 5, 2**15, 100_000])
def test_a_marked_secret_is_found_at_any_place(marks, at):
    before, near = "x" * at, HEX[:-1] + "_"
    assert Scrubber([], marks)(f"{before}{HEX}é{near}{HEX}") == f"{before}[key]é{near}[key]"


@pytest.mark.parametrize("spelling", ["plain", "json", "json in json", "repr", "url", "form", "grep"])
def test_a_marked_secret_is_found_in_its_usual_spellings(marks, spelling):
    assert Scrubber([], marks)(f"<{SPELLINGS[spelling](PASSWORD)}>") == "<[key]>"


def test_a_long_secret_and_one_that_is_not_utf_8_are_hidden():
    secrets = [json.dumps({"key": made_up(6000), "pem": PEM}), "caf\udce9-4711x"]
    assert Scrubber(secrets)(" and ".join(secrets)) == "[key] and [key]"


def test_an_error_and_its_causes_lose_their_secrets():
    with pytest.raises(RuntimeError) as caught, Scrubber([PASSWORD]).hiding_errors():
        try:
            {}[PASSWORD]
        except KeyError as error:
            raise RuntimeError(f"no {error}") from error
    assert (str(caught.value), str(caught.value.__cause__)) == ("no '[key]'", "'[key]'")
