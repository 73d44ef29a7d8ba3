import json

import pytest

from misstep.analysis.scoring.predictions import Prediction, read_predictions
from misstep.pipelines.cli.score import score
from misstep.records.errors import InputError
from misstep.release.sql import rows_of
from support.releases import scripted_release


@pytest.fixture(scope="module")
def labels(release):
    return list(rows_of(release.connect(), "FROM failures ORDER BY id"))


@pytest.fixture
def scored(release, tmp_path, capsys):
    def run(lines, as_json=True, **options):
        (tmp_path / "p.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        score(release.path, tmp_path / "p.jsonl", as_json=as_json, **options)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


def right(label):
    return {"id": label["id"], "step": label["decisive_step"], "agent": label["decisive_agent"]}


def test_the_test_split_is_scored_by_default(scored, labels):
    tested = [label for label in labels if label["split"] == "test"]
    result = scored([*map(right, labels), {"id": "stranger", "step": 0}])
    assert (result["step_accuracy"], result["agent_accuracy"], result["labels"]) == (1, 1, len(tested))
    assert (result["unscored"], result["unknown_ids"]) == (len(labels) - len(tested), ["stranger"])
    assert result["step"]["low"] == pytest.approx(0.025 ** (1 / len(tested)), abs=1e-4)
    first = result["baselines"]["steps"]["first step"]
    assert (first["hits"], first["total"]) == (sum(t["decisive_step"] == 0 for t in tested), len(tested))
    assert result["baselines"]["chance"] == 0.25


def test_only_an_exact_match_counts(scored, labels):
    at_zero = [label for label in labels if label["decisive_step"] == 0]
    wrong = [
        {"step": "10", "agent": "the planner"},
        {"step": -1, "agent": "plan"},
        {"step": False, "agent": "Planner"},
        {"step": None},
        {"step": 1, "agent": "planner"},
    ]
    lines = [{"id": label["id"]} | guess for label, guess in zip(at_zero, wrong, strict=False)]
    result = scored([*lines, right(at_zero[5])], split="all")
    assert (result["step_accuracy"], result["agent_accuracy"]) == (1 / len(labels), 2 / len(labels))
    assert (result["missing"], result["out_of_range"]) == (len(labels) - 6, 4)
    assert result["within"]["1"]["hits"] == result["within"]["5"]["hits"] == 2


def test_slices_and_text(scored, labels):
    natural = [right(label) for label in labels if label["origin"] == "natural"]
    slices = scored(natural, split="all")["slices"]
    assert {name: each["step_accuracy"] for name, each in slices["origin"].items()} == {
        "injected": 0,
        "natural": 1,
    }
    assert slices["domain"]["sums"]["agent_accuracy"] == len(natural) / len(labels)
    text = " ".join(scored(natural, as_json=False, split="all").split())
    assert f"origin natural 100% ({len(natural)} of {len(natural)};" in text
    assert "bag of words" in text and f"counted as wrong: {len(labels) - len(natural)}." in text


def test_no_predictions_score_nothing(scored):
    assert scored([], split="train")["step_accuracy"] == 0


def test_a_split_must_exist_and_hold_labels(scored, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'test'"):
        scored([], split="tset")
    small = scripted_release(tmp_path / "small", tasks=1)
    empty = next(split for split in ("test", "train") if split not in small.manifest.configs["failures"])
    with pytest.raises(InputError, match="`--split all` has"):
        score(small.path, tmp_path / "p.jsonl", split=empty)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(tmp_path, encoding):
    text = '{"id": "a", "step": "3", "agent": "x\u2028y"}\r\n\r\n{"id": 7, "step": 2.0, "reason": "why"}'
    (tmp_path / "p").write_bytes(text.encode(encoding))
    assert read_predictions(tmp_path / "p") == {"a": Prediction(3, "x\u2028y"), "7": Prediction(2, None)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"id": "a", "step": 1}\n\n{"id": "a", "step": 1}', "line 3: the id 'a' is also on line 1"),
        (b'{"id": "a", "step": 1}\n{"id": "b", "st', "line 2: not valid JSON"),
        (b'[{"id": "a", "step": 1}]', "line 1: not a JSON object"),
        (b'{"run": "a", "step": 1}', "line 1: there is no id"),
        (b'{"id": "a", "mistake_step": 1}', "no line has the key step or agent"),
        (b'\n{"id": "\xe9"}', "line 2: not UTF-8"),
        (None, "Cannot read the predictions"),
    ],
)
def test_a_broken_file_names_its_line(tmp_path, content, message):
    if content:
        (tmp_path / "p").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_predictions(tmp_path / "p")
