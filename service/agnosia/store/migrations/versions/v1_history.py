"""Create the calibration history and the review queue."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sample_sets",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model_version", sa.String, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("scores", sa.JSON),
    )
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model_version", sa.String, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("bundle_key", sa.String),
        sa.Column("sample_set", sa.Integer, sa.ForeignKey("sample_sets.id"), nullable=False),
        sa.Column("calibrations", sa.JSON, nullable=False),
        sa.UniqueConstraint("model_version", "bundle_key"),
    )
    op.create_table(
        "activations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model_version", sa.String, nullable=False, index=True),
        sa.Column("revision", sa.Integer, sa.ForeignKey("revisions.id"), nullable=False),
    )
    op.create_table(
        "kept_images",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("model_version", sa.String, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("verdict", sa.JSON, nullable=False),
        sa.Column("decided", sa.Boolean, nullable=False),
        sa.Column("label", sa.String),
        sa.Column("sketch", sa.LargeBinary, nullable=False),
        sa.Column("image", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("model", "digest"),
        sqlite_autoincrement=True,
    )
