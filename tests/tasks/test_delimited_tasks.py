import gzip

import pytest

CLEAN = 'id,question,answer\n007,"Zoë has 250, times 4?",1000\nb,"Who wrote\n""Emma""?",Austen\n'
TASKS = [("007", "Zoë has 250, times 4?", "1000"), ("b", 'Who wrote\n"Emma"?', "Austen")]
SEMICOLONS = 'id;question;answer\n007;Zoë has 250, times 4?;1000\nb;"Who wrote\n""Emma""?";Austen\n'

SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "header case and spaces": CLEAN.replace("id,question,answer", " ID , Question ,ANSWER"),
    "empty rows": "\n" + CLEAN.replace("\nb,", "\n,,\n  \nb,") + "\n,,\n",
    "empty last column": CLEAN.replace("1000", "1000,").replace("Austen", "Austen,"),
    "thousands": CLEAN.replace("1000", '"1,000"'),
    "float": CLEAN.replace("1000", "1000.0"),
    "exponent": CLEAN.replace("1000", "1.00E+03"),
    "zeros kept for Excel": CLEAN.replace("007", '="007"'),
    "two files joined": CLEAN.replace("\nb,", "\n\ufeffid,question,answer\nb,"),
    "decomposed accent": CLEAN.replace("ë", "e\u0308"),
    "no-break space": CLEAN.replace("has 250", "has\u00a0250"),
    "NUL padding": CLEAN.replace("Austen", "Austen\0\0"),
    "spaces after commas": CLEAN.replace("007,", "007,  ").replace("b,", "b, "),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_gives_the_same_tasks(read, load, way):
    assert read("t.csv", SAVED[way]) == TASKS
    assert load("t.csv").warnings == ()


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Quiz, week 3\n\n" + SEMICOLONS, "row 3: taken as the header"),
        ("Quiz, week 3\n\n" + CLEAN, "row 3: taken as the header"),
        ("Best of 2024\n" + SEMICOLONS, "row 2: taken as the header"),
    ],
)
def test_a_guess_comes_with_a_warning(read, load, content, warning):
    assert read("t.csv", content) == TASKS
    (given,) = load("t.csv").warnings
    assert warning in given


def test_windows_text_is_read_once_its_encoding_is_named(read, refusal):
    assert "tasks.encoding. Excel saves Western European text as cp1252" in refusal(
        "t.csv", CLEAN.encode("cp1252")
    )
    assert read("t.csv", encoding="cp1252") == TASKS


def test_commas_in_every_row_do_not_hide_the_semicolons(read):
    content = "id;question;answer\n1;Of a, b, c, d?;2,5\n2;Of e, f, g, h?;3,5\n"
    assert read("t.csv", content) == [("1", "Of a, b, c, d?", "2.5"), ("2", "Of e, f, g, h?", "3.5")]


def test_tsv_with_no_quoting_keeps_its_quotation_marks(read):
    content = 'id\tquestion\tanswer\n1\t"Emma is by whom?\tAusten\n2\tA foot?\t12"\n'
    assert read("t.tsv", content) == [("1", '"Emma is by whom?', "Austen"), ("2", "A foot?", '12"')]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: the file is empty"),
        (f"```csv\n{CLEAN}```\n", "row 5 (line 6): the header has 3 fields and this row has 1"),
        ("question,answer\n", "t.csv: there are no tasks"),
        ("qestion,answer\nq,1\n", "t.csv, row 1: there is no column 'question'. Did you mean 'qestion'?"),
        ("question,answer,answer\nq,1,2\n", "columns 2 and 3 are both named 'answer'"),
        ("question,answer\nq,1,000\n", "row 2: the header has 2 fields and this row has 3. Put quotes"),
        ("question,answer,note\np,1,\nq,1,000,\n", "row 3: the header has 3 fields and this row has 4"),
        ("id,question,answer\n1,q\n", "row 2: the header has 3 fields and this row has 2"),
        ('question,answer\np,1\n"q,2\nr,3\n', "row 3: a quoted value does not end"),
        (CLEAN + "c,,3\n", "row 4 (line 5): the question is missing"),
        (CLEAN + "007,q,3\n", "row 4 (line 5): the id '007' is also that of row 2"),
        ("question,answer\nq\0r,1\n", "row 2: the question holds a NUL"),
        (CLEAN.encode() + "c,café,1\n".encode("cp1252"), "line 5: the bytes here are not UTF-8"),
        ("question,answer\nЖизнь,1\n".encode("cp1251"), "line 2: the bytes here are not UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "the bytes here are not UTF-16"),
        pytest.param(SAVED["gzip"][:-9], "damaged or cut short", id="cut gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an old Excel file"),
        ("version https://git-lfs.example/spec\noid 1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(refusal, content, message):
    assert message in refusal("t.csv", content)


def test_bad_rows_are_reported_together_up_to_ten(refusal):
    lines = refusal("t.csv", "question,answer\n" + "q,\n" * 500).splitlines()
    assert lines[0] == "t.csv, row 2: the answer is missing. Fill it in, or remove the row."
    assert lines[9].startswith("t.csv, row 11:")
    assert lines[10:] == ["More rows need fixing, from row 12 on."]
