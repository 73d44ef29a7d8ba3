import csv
import io
import json

import pytest

from misstep.pipelines.cli.query import query
from misstep.records.errors import InputError


@pytest.fixture
def ask(release, capsys):
    def run(sql, **options):
        query(release.path, sql, **options)
        return capsys.readouterr().out

    return run


def test_every_config_is_a_table_with_its_splits(ask, release):
    assert {"failures", "sft", "prefixes"} <= release.manifest.configs.keys()
    for config, splits in release.manifest.configs.items():
        rows = json.loads(ask(f"SELECT split, count(*) AS n FROM {config} GROUP BY split", as_json=True))
        assert {row["split"]: row["n"] for row in rows} == splits
    assert ask("FROM votes", as_json=True) == "[]\n"


def test_the_three_forms(ask):
    sql = "SELECT sum(2) AS n, 1.5 AS d, [{'a': 'é'}] AS nested, NULL AS gap, 'x,' || chr(10) || chr(27) AS t"
    assert json.loads(ask(sql, as_json=True)) == [
        {"n": 2, "d": 1.5, "nested": [{"a": "é"}], "gap": None, "t": "x,\n\x1b"}
    ]
    assert list(csv.reader(io.StringIO(ask(sql, as_csv=True)))) == [
        ["n", "d", "nested", "gap", "t"],
        ["2", "1.5", '[{"a":"é"}]', "", "x,\n\x1b"],
    ]
    assert ask(sql).splitlines() == ["n  d    nested       gap   t", '2  1.5  [{"a":"é"}]  NULL  x,\\n\\x1b']


def test_a_table_says_what_it_leaves_out(ask):
    assert "the first 200 rows" in ask("FROM range(2500)")
    assert "Long values are cut" in ask("SELECT steps FROM failures LIMIT 1")
    assert len(json.loads(ask("FROM range(2500)", as_json=True))) == 2500


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM failure", "The tables are failures, mistakes, successes"),
        ("SELECT decisive FROM failures", "decisive_step"),
        ("SELECT question::INT FROM failures", "Could not convert"),
        ("SELECT 1 AS a, 2 AS a", "Two columns are named 'a'"),
        (" ; ", "The query is empty"),
    ],
)
def test_a_mistake_is_one_message(ask, capsys, sql, message):
    with pytest.raises(InputError, match=message):
        ask(sql, as_json=True)
    assert capsys.readouterr().out == ""
