import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agnosia.calibration.thresholds import calibrate_each
from agnosia.errors import DataError, UnavailableError
from agnosia.model.bundle import digits_path
from agnosia.schemas.calibration import Target
from agnosia.schemas.history import SampleSet
from agnosia.store import history
from agnosia.store.database import connect, migrate, upgrade
from agnosia.store.history import History, ModelKey
from agnosia.store.succession import Arrival, register
from agnosia.store.tables import NEWEST, metadata, version
from support import Server, run, wait_for


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    sqlite = request.param == "sqlite"
    engine = connect(
        str(tmp_path / "a b?.db") if sqlite else request.getfixturevalue("postgres").url
    )
    migrate(engine)
    yield engine
    engine.dispose()


def test_a_thread_that_outlasts_the_close_leaves_no_connection_open(tmp_path):
    store = History(connect(str(tmp_path / "state.db")))
    with store.engine.connect() as connection:
        begun_before = connection.connection.driver_connection
        store.close()
        assert connection.scalar(sa.select(1)) == 1
    with store.engine.connect() as connection:
        begun_after = connection.connection.driver_connection
    for left in (begun_before, begun_after):
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            left.cursor()


def test_migrations_give_the_declared_tables_and_refuse_a_newer_database(database):
    metadata.drop_all(database)
    with database.begin() as connection:
        upgrade(connection)
        assert connection.scalar(version.select()) == NEWEST
        declared = sa.MetaData()
        for table in set(metadata.tables.values()) - {version}:
            table.to_metadata(declared)
        context = MigrationContext.configure(connection, opts={"version_table": version.name})
        assert compare_metadata(context, declared) == []
        connection.execute(version.update().values(version_num="future"))
    with pytest.raises(DataError, match="newer release"):
        migrate(database)


def test_concurrent_writers_lose_nothing_and_register_a_bundle_once(database, digits):
    store, manifest = History(database), digits.manifest
    key = ModelKey.of(manifest)

    def start(manifest):
        with register(database, Arrival(manifest, digits_path(), "start")):
            pass

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, [manifest] * 8))
        samples, scores = store.scores(key, 1)
        wanted = [calibrate_each(scores, Target(threshold=(n + 1) / 7)) for n in range(40)]
        added = list(pool.map(lambda chosen: store.add(key, chosen, samples, scores), wanted))
    start(manifest)
    revisions = store.revisions(key)
    assert [r.id for r in revisions] == list(range(41, 0, -1))
    assert [r.active for r in revisions] == [True] + [False] * 40
    assert {r.id: r.calibrations for r in revisions[:40]} == {r.id: r.calibrations for r in added}
    assert scores["int8"].known.tolist() == manifest.graphs["int8"].samples.known.tolist()


def test_a_job_whose_worker_died_shows_as_failed(database, monkeypatch):
    store = History(database)
    job = store.write_samples(SampleSet(model_version="v", total=3, error="a\0b'; --"))
    assert store.samples(job.id) == job
    monkeypatch.setattr(history, "_ABANDONED_SECONDS", -1)
    assert store.samples(job.id).status == "failed"


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (tmp_path / "x").write_text("precious words " * 20)
    engine = connect(str(tmp_path / "x"))
    with closing(History(engine)), pytest.raises(UnavailableError, match="not a database"):
        migrate(engine)
    assert (tmp_path / "x").read_text() == "precious words " * 20


def test_classification_outlasts_the_database(postgres, tmp_path):
    with Server(tmp_path, "--workers", 1, "--database", postgres.url) as server:
        revision = server.calibrate(max_false_reject=0.1)
        postgres.stop()
        assert "not available" in server.calibrate(503, threshold=1)["error"]
        assert server.admin.post("/admin/reload").headers["retry-after"] == "1"
        psutil.Process(server.workers[0]).kill()
        wait_for(lambda: len(server.workers) == 2)
        server.client.headers["Connection"] = "close"
        assert server.classify()["calibration"] == revision["id"]
        assert server.client.get("/health/ready").status_code == 200
        error = run("serve", "--port", 0, "--database", postgres.url, status=1).stderr
        assert "database is not available" in error
        assert "hidden" not in error + server.log

        postgres.start()
        assert server.calibrate(threshold=1)["id"] > revision["id"]
        assert server.classify()["threshold"] == 1


def test_an_sqlite_file_is_for_its_owner_only_whether_new_or_old(tmp_path):
    (tmp_path / "old").touch()
    (tmp_path / "old").chmod(0o644)
    for name in ("new", "old"):
        with closing(History(connect(str(tmp_path / name)))) as store:
            migrate(store.engine)
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
