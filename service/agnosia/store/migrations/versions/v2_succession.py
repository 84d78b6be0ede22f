"""Tell admins' decisions from bundles' defaults, and record what each folder has held."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("revisions", sa.Column("model", sa.String))
    op.add_column("revisions", sa.Column("carried_from", sa.Integer))
    op.add_column("activations", sa.Column("model", sa.String))
    op.add_column(
        "activations",
        sa.Column("overrides_bundle", sa.Boolean, nullable=False, server_default=sa.true()),
    )
    op.add_column("activations", sa.Column("bundle_key", sa.String))
    for name in ("exported", "put_back"):
        flag = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("kept_images", flag)
    op.create_table(
        "servings",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("folder", sa.String, nullable=False, index=True),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("model_version", sa.String, nullable=False),
        sa.Column("classes", sa.JSON, nullable=False),
        sa.Column("review_queue", sa.String, nullable=False),
    )
    # The bundle's calibration is taken to be the newest that the version has registered. Any other
    # revision can only be active because an admin chose it.
    op.execute(
        """UPDATE activations SET bundle_key = (
            SELECT bundle_key FROM revisions
            WHERE model_version = activations.model_version AND bundle_key IS NOT NULL
            ORDER BY id DESC LIMIT 1
        )"""
    )
    op.execute(
        """UPDATE activations SET overrides_bundle = NOT EXISTS (
            SELECT 1 FROM revisions
            WHERE id = activations.revision AND bundle_key = activations.bundle_key
        )"""
    )
