"""Alembic's entry point. `agnosia.store.database.migrate` supplies the connection."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="agnosia_version"
)
context.run_migrations()
