import dagster as dg
import sqlalchemy

from misstep.pipelines.history import reusing_engines
from misstep.pipelines.instance import dagster_home


def test_a_run_makes_one_engine_a_file_and_others_see_its_events_at_once(tmp_path):
    @dg.asset
    def number():
        return dg.MaterializeResult(metadata={"n": 1})

    engines, home = [], str(dagster_home(tmp_path))

    def note(connection):
        engines.append(connection.engine)

    with dg.DagsterInstance.from_config(home) as writer, dg.DagsterInstance.from_config(home) as reader:
        with reusing_engines():
            sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", note)
            try:
                run = dg.materialize([number], instance=writer)
            finally:
                sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", note)
            assert reader.get_latest_materialization_event(number.key).run_id == run.run_id
        assert reader.get_run_by_id(run.run_id).is_success
    assert len(set(engines)) == len({engine.url for engine in engines}) < len(engines)
