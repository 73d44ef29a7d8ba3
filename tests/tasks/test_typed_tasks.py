"""Workbooks and Parquet, whose cells have types."""

import gzip
import io
import json
import zipfile
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

HEADER = ["id", "question", "answer"]


def workbook(styles=None, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, style in (styles or {}).items():
            sheet[cell].number_format = style
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, old, new):
    """Change a sheet's XML into what another program would have written."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        parts = {name: source.read(name).replace(b"<v />", b"<v></v>") for name in source.namelist()}
        assert any(old in part for part in parts.values())
        for name, part in parts.items():
            copy.writestr(name, part.replace(old, new))
    return file.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_cells_read_as_their_author_means_them(read):
    rows = [
        HEADER,
        [7, "a", 0.1 + 0.2],
        [8.0, "b", 1e3],
        ["009", "c", 0.125],
        [10, "d", 2.718],
        [11, 12, "1,000"],
    ]
    content = workbook({"A2": "000", "C3": "#,##0.00", "C4": "0.0%", "C5": "0.0"}, Tasks=rows)
    expected = [("007", "a", "0.3"), ("8", "b", "1000"), ("009", "c", "12.5%"), ("10", "d", "2.718")]
    assert read("t.xlsx", content) == [*expected, ("11", "12", "1000")]
    assert read("t.xlsx.gz", gzip.compress(content))[:4] == expected


def test_a_date_is_iso_and_warned_of(load):
    loaded = load("t.xlsx", workbook(Tasks=[HEADER, [1, "Half?", date(2024, 1, 2)]]))
    assert loaded.tasks[0].answer == "2024-01-02"
    assert "row 2: the answer is a date" in loaded.warnings[0]


def test_a_formula_gives_its_saved_result(read, refusal):
    content = workbook(Tasks=[HEADER, [1, "a", 1], [2, "b", "=6*7"], [3, "c", 3]])
    assert [task[2] for task in read("t.xlsx", edited(content, b"<v></v>", b"<v>42</v>"))] == ["1", "42", "3"]
    for unsaved in (content, edited(content, b"<v></v>", b"<v>0</v>")):
        assert "row 3: the answer is a formula with no saved result" in refusal("t.xlsx", unsaved)


def test_an_error_cell_matters_only_in_a_wanted_column(read, refusal):
    content = workbook(Tasks=[[*HEADER, "check"], [1, "a", 2, "#DIV/0!"]])
    assert read("t.xlsx", content) == [("1", "a", "2")]
    assert "row 2: the answer is the error #DIV/0!" in refusal("t.xlsx", answer="check")


def test_a_wrong_stated_range_hides_no_rows(read):
    content = edited(workbook(Tasks=[HEADER, [1, "a", 2], [2, "b", 3]]), b"A1:C3", b"A1:A1")
    assert len(read("t.xlsx", content)) == 2


def test_the_sheet_with_the_columns_is_found(read):
    table = [["Quiz"], [], [None, *HEADER], [None, 1, "a", 2]]
    assert read("t.xlsx", workbook(Notes=[["Read me"]], Tasks=table)) == [("1", "a", "2")]


def test_two_sheets_of_tasks_need_a_choice(read, refusal):
    content = workbook(Easy=[HEADER, [1, "a", 2]], Hard=[HEADER, [2, "b", 3]])
    assert "'Easy', 'Hard' all hold tasks. Choose one with tasks.sheet" in refusal("t.xlsx", content)
    assert read("t.xlsx", sheet="hard") == [("2", "b", "3")]
    assert "Did you mean 'Hard'?" in refusal("t.xlsx", sheet="Herd")


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (pa.array([51.0, 1e21]), ["51", "1" + "0" * 21]),
        (pa.array([0.1, 2], pa.float32()), ["0.1", "2"]),
        (pa.array([Decimal("2.50"), Decimal("100.00")]), ["2.5", "100"]),
        (pa.array([b"yes", b"no"]), ["yes", "no"]),
    ],
)
def test_parquet_types(read, answers, expected):
    content = parquet(Question=["a", "b"], answer=answers, picture=[b"\xff", b"\xfe"])
    assert [task[2] for task in read("t.parquet", content)] == expected


def test_parquet_context_becomes_json(load):
    content = parquet(
        question=["a"], answer=[1], facts=[{"on": date(2024, 1, 2), "sizes": [1.5, float("nan")]}]
    )
    (task,) = load("t.parquet", content, context=["facts"]).tasks
    assert json.loads(task.context) == {"facts": {"on": "2024-01-02", "sizes": [1.5, None]}}


def test_damaged_files_are_refused(refusal):
    assert "not a readable workbook" in refusal("t.xlsx", workbook(Tasks=[HEADER])[:900])
    assert "not a readable Parquet" in refusal("t.parquet", parquet(question=["a"], answer=[1])[:-9])
    assert "row 2: the answer is missing" in refusal(
        "t.parquet", parquet(question=["a", "b"], answer=[1, None])
    )
