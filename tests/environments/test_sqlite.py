"""The bundled SQLite environment."""

import json
import sqlite3
from contextlib import closing

import pytest

from misstep.environments import sqlite
from misstep.recipe.environments import EnvironmentSpec
from misstep.records import Task, TaskView
from misstep.records.errors import InputError
from misstep.worlds.environments import make_environment
from support.ledger import play, play_many, results_in, team_with, with_code

SCRIPT = "CREATE TABLE t (id, name);\nINSERT INTO t VALUES (1, 'plüm');\n"
ROWS = {"t": [(1, "plüm")]}
TASK = Task("t", "Go.", "")


def environment_of(folder, path="shop.sql", column=None):
    return make_environment(EnvironmentSpec(kind="sqlite", path=path, column=column), folder)


def open_in(folder, path="shop.sql", column=None, task=TASK):
    environment = environment_of(folder, path, column)
    environment.check([task])
    return environment.open(TaskView.of(task))


def write_database(path, script=SCRIPT):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def naming(name):
    return Task("t", "Go.", "", json.dumps({"db": name}))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shop.sql").write_text(SCRIPT, "utf-8")
    return tmp_path


@pytest.fixture
def db(folder):
    with open_in(folder) as database:
        yield database


@pytest.mark.parametrize(
    "script",
    [SCRIPT, f"\ufeff{SCRIPT}", SCRIPT.replace("\n", "\r\n"), f"BEGIN;{SCRIPT}", SCRIPT.rstrip(";\n")],
)
def test_a_script_is_read(tmp_path, script):
    (tmp_path / "shop.sql").write_bytes(script.encode())
    with open_in(tmp_path) as database:
        assert database.tables() == ROWS and database.schema() == "CREATE TABLE t (id, name);"


@pytest.mark.parametrize("setting", ["", "PRAGMA journal_mode = WAL;", "PRAGMA page_size = 1024;"])
def test_a_database_file_is_copied_and_never_changed(tmp_path, setting):
    write_database(path := tmp_path / "a #1?.db", setting + SCRIPT)
    before = path.read_bytes()
    with open_in(tmp_path, path.name) as database:
        assert database.tables() == ROWS
        assert database.query("DELETE FROM t") == "OK. 1 row changed."
        assert database.execute("PRAGMA journal_mode") == [("delete",)]
    assert path.read_bytes() == before


@pytest.mark.parametrize("file", ["fruit", "fruit.db", "fruit.sqlite", "fruit/fruit.sqlite"])
def test_a_column_names_each_tasks_database(tmp_path, file):
    write_database(tmp_path / file)
    (tmp_path / "other.sql").write_text("CREATE TABLE u (a)")
    environment = environment_of(tmp_path, ".", "db")
    for name, tables in [("fruit", ROWS), ("other", {"u": []})]:
        with environment.open(TaskView.of(naming(name))) as database:
            assert database.tables() == tables


@pytest.mark.parametrize(
    "name", ["absent", "../shop.sql", "{folder}/shop.sql", "", "a\0b", "x" * 999, 7, None]
)
def test_a_column_that_names_no_database_in_the_folder_is_refused(folder, name):
    (folder / "all").mkdir()
    name = name.format(folder=folder) if isinstance(name, str) else name
    with pytest.raises(InputError, match="task 't'"):
        environment_of(folder, "all", "db").check([naming(name)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*No such file"),
        ("folder", "cannot read .*directory"),
        (b"CREATE TABEL t (a)", "cannot load .*syntax error"),
        (SCRIPT.encode("utf-16"), "neither a SQLite database nor SQL"),
        (b"SQLite format 3\0" + b"x" * 5000, "cannot load"),
    ],
    ids=["missing", "folder", "syntax", "utf-16", "damaged"],
)
def test_a_source_that_cannot_be_used_is_refused_before_any_run(tmp_path, content, message):
    path = tmp_path / "shop.sql"
    path.mkdir() if content == "folder" else content and path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        environment_of(tmp_path).check([TASK])


def test_copies_are_private_and_leave_no_file(folder):
    environment, task = environment_of(folder), TaskView.of(TASK)
    with environment.open(task) as one:
        before = set(one.path.parent.iterdir()) - {one.path}
        with environment.open(task) as two, one.original() as original:
            one.execute("PRAGMA journal_mode = WAL")
            one.query("DELETE FROM t")
            assert (one.tables(), two.tables(), original.tables()) == ({"t": []}, ROWS, ROWS)
    with pytest.raises(sqlite3.OperationalError):
        one.execute("CREATE TABLE late (a)")
    assert set(one.path.parent.iterdir()) == before


GROW = "INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500) "
GROW += "SELECT random(), hex(randomblob(50)) FROM n"


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_each_snapshot_is_restored_in_any_order_and_open_connections_see_it(folder, mode):
    saved = []
    with open_in(folder) as database, closing(database.connect()) as held:
        held.execute(f"PRAGMA journal_mode = {mode}")
        for sql in ["SELECT 1", GROW, "UPDATE t SET id = 2", "CREATE TABLE u (a)", "DELETE FROM t", "VACUUM"]:
            database.execute(sql)
            saved.append((database.snapshot(), database.tables()))
    with open_in(folder) as database, closing(database.connect()) as held:
        held.execute(f"PRAGMA journal_mode = {mode}")
        for snapshot, tables in [*saved, *reversed(saved), saved[0]]:
            database.restore(snapshot)
            assert database.tables() == tables and database.execute("PRAGMA integrity_check") == [("ok",)]
            assert sorted(held.execute("SELECT * FROM t"), key=repr) == tables["t"]
            database.execute("INSERT INTO t VALUES (9, 'later')")


def test_a_snapshot_holds_only_what_changed(tmp_path):
    write_database(tmp_path / "big.db", f"{SCRIPT}{GROW}; {GROW}")
    with open_in(tmp_path, "big.db") as database:
        database.execute("UPDATE t SET id = 2 WHERE id = 1")
        assert len(repr(database.snapshot())) < database.path.stat().st_size / 2


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_changes_that_are_not_committed_stop_a_snapshot_and_a_restore(db, mode, monkeypatch):
    monkeypatch.setattr(sqlite, "MAX_WAIT", 0)
    first = db.snapshot()
    db.execute(f"PRAGMA journal_mode = {mode}")
    db.execute("UPDATE t SET id = 2")
    with closing(db.connect()) as connection:
        connection.execute("DELETE FROM t")
        for act in (db.snapshot, lambda: db.restore(first)):
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                act()


def test_a_script_that_draws_its_rows_is_restored_exactly_by_another_worker(tmp_path):
    (tmp_path / "shop.sql").write_text(f"{SCRIPT}{GROW}; CREATE TABLE u (a)", "utf-8")
    with open_in(tmp_path) as one, open_in(tmp_path) as two:
        start = one.tables()
        one.execute("INSERT INTO u VALUES (1)")
        two.restore(one.snapshot())
        assert two.tables() == one.tables()
        with two.original() as original:
            assert original.tables() == start
    assert not list(two.path.parent.glob(f"{two.path.name}*"))


def test_a_snapshot_of_another_database_is_refused(db, tmp_path):
    write_database(tmp_path / "other.db", f"{SCRIPT}{GROW}")
    with open_in(tmp_path, "other.db") as other, pytest.raises(ValueError, match="another database"):
        db.restore(other.snapshot())


@pytest.mark.parametrize(
    ("sql", "result"),
    [
        ("SELECT id, name, NULL AS n FROM t", "id | name | n\n1 | plüm | NULL"),
        ("SELECT id FROM t WHERE 0", "id\n[no rows]"),
        ("UPDATE t SET name = 'a;--'; SELECT name FROM t; -- done", "OK. 1 row changed.\nname\na;--"),
        (" ; /* nothing */", "Error: there is no SQL to run."),
        ("SELECT 1 AS a; SELECT * FROM u; DELETE FROM t", "a\n1\nError: no such table: u"),
        ("SELECT CAST(x'ff' AS TEXT) AS a", "a\n\ufffd"),
        ("SELECT name FROM pragma_table_info('t')", "name\nid\nname"),
        ("SELECT '\0'", "Error: embedded null character"),
    ],
)
def test_a_query_gives_rows_or_the_mistake_as_text(db, sql, result):
    assert db.query(sql) == result


def test_a_transaction_counts_only_if_it_is_committed_in_the_same_call(db):
    assert "rolled back" in db.query("BEGIN; DELETE FROM t") and db.tables() == ROWS
    assert "Error" not in db.query("BEGIN; DELETE FROM t; COMMIT") and db.tables() == {"t": []}


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.mark.parametrize(
    ("limit", "value", "sql", "ending"),
    [
        ("MAX_SECONDS", 0, f"{ENDLESS} SELECT count(*) FROM n", "ran for more than 0 s."),
        ("MAX_ROWS", 3, f"{ENDLESS} SELECT i FROM n", "i\n1\n2\n3\n[more than 3 rows]"),
        ("MAX_CHARACTERS", 9, "SELECT hex(zeroblob(99)) AS a", "a\n0000000\n[output cut]"),
        ("MAX_VALUE_BYTES", 999, "INSERT INTO t VALUES (2, zeroblob(1000))", "string or blob too big"),
        ("MAX_GROWTH_BYTES", 2**20, "INSERT INTO t VALUES (2, zeroblob(2000000))", "by at most 1 MiB."),
    ],
)
def test_each_limit_holds_and_changes_nothing(db, monkeypatch, limit, value, sql, ending):
    monkeypatch.setattr(sqlite, limit, value)
    assert db.query(sql).endswith(ending) and db.tables() == ROWS


@pytest.mark.parametrize("sql", ["ATTACH '{}' AS other", "VACUUM INTO '{}'", "PRAGMA max_page_count = 99999"])
def test_a_query_reaches_no_other_file_and_no_setting(db, tmp_path, sql):
    assert "not allowed" in db.query(sql.format(tmp_path / "other.db"))
    assert not (tmp_path / "other.db").exists()


def inserts_twice(body):
    insert = f"INSERT INTO t VALUES (random(), '{body['seed']}')"
    return "Done." if len(results_in(body)) == 2 else [("query", {"sql": insert})]


def test_a_team_is_graded_on_its_own_copy_and_replayed_from_its_snapshot(folder):
    graded = []

    def grade(task, answer, env):
        graded.append(env.execute("SELECT * FROM t"))
        return len(graded[-1]) == 3

    environment = {"kind": "sqlite", "path": str(folder / "shop.sql")}
    runner = with_code(inserts_twice, environment=environment, grader=grade, team=team_with("query"))
    assert {run.outcome for run in play_many(runner, 12)} == {"success"}
    runner.caller.models.outbox.trusted = False
    assert play(runner, "again", play(runner), 2).outcome == "success"
    assert graded[-1][:2] == graded[-2][:2] and graded[-1][2] != graded[-2][2]


def test_the_query_tool_without_its_environment_is_refused():
    with pytest.raises(InputError, match=r"The tool query needs `environment: \{kind: sqlite"):
        with_code(inserts_twice, team=team_with("query")).domain.check([TASK])
