"""Connections, transactions and migrations."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import exc

from agnosia.errors import DataError, UnavailableError
from agnosia.store.tables import NEWEST, metadata, version
from agnosia.system.imports import one_import_at_a_time

_POSTGRES_LOCK = int.from_bytes(b"agno")  # Any number that other programs are unlikely to use.


def connect(address: str) -> sa.Engine:
    """Open an SQLite path or URL, or a PostgreSQL URL."""
    try:
        url = (
            sa.make_url(address) if "://" in address else sa.URL.create("sqlite", database=address)
        )
    except exc.ArgumentError, ValueError:
        raise DataError("The database URL cannot be parsed.") from None  # It may hold a password.
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        try:
            Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
            _keep_private(Path(str(url.database)))
        except OSError as error:
            raise UnavailableError(f"The database cannot be created: {error}") from error
        return sa.create_engine(url, connect_args={"timeout": 10})
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise DataError("The database must be an SQLite file or a postgresql:// URL.")
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            pool_timeout=5,
            connect_args={"connect_timeout": 3, "tcp_user_timeout": 5000},
        )
    except ImportError as error:
        raise DataError("PostgreSQL needs Agnosia installed with its [postgres] extra.") from error


def _keep_private(file: Path) -> None:
    """Hide the file, which holds kept images, from other users. SQLite's journals follow it."""
    if not file.exists():
        file.touch(0o600)
    elif file.is_file() and (mode := file.stat().st_mode) & 0o004:
        with suppress(OSError):  # Only its owner may. A group that can write was chosen on purpose.
            file.chmod(mode & (0o770 if mode & 0o020 else 0o700))


@contextmanager
def transaction(engine: sa.Engine, *, write: bool = False) -> Iterator[sa.Connection]:
    """Commit on success. Writers take turns, so that ids follow the order of commits."""
    try:
        with engine.begin() as connection:
            if write and engine.name == "sqlite":
                connection.exec_driver_sql("PRAGMA secure_delete = ON")  # A deleted image is gone.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif write:
                connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
            yield connection
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
        raise UnavailableError(f"The database is not available: {cause}") from error


def migrate(engine: sa.Engine) -> None:
    """Bring the tables up to date, in one transaction."""
    with transaction(engine, write=True) as connection:
        if not sa.inspect(connection).has_table(version.name):
            metadata.create_all(connection, checkfirst=False)
            connection.execute(version.insert().values(version_num=NEWEST))
        elif connection.scalar(version.select()) != NEWEST:
            upgrade(connection)


def upgrade(connection: sa.Connection) -> None:
    with one_import_at_a_time:  # Slow to import, and seldom needed.
        from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "agnosia.store:migrations")
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise DataError(
            f"The database was written by a newer release ({error}). Upgrade Agnosia."
        ) from error
