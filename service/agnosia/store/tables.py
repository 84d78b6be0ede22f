"""The tables as the newest migration leaves them. Times are seconds since 1970."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
    false,
    true,
)

NEWEST = "2"

metadata = MetaData()

version = Table("agnosia_version", metadata, Column("version_num", String(32), primary_key=True))

sample_sets = Table(
    "sample_sets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_version", String, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("state", JSON, nullable=False),
    Column("scores", JSON(none_as_null=True)),
)

revisions = Table(
    "revisions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_version", String, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("bundle_key", String),  # Identifies a bundle's own calibration; null for an admin's.
    Column("sample_set", ForeignKey("sample_sets.id"), nullable=False),
    Column("calibrations", JSON, nullable=False),  # By precision, as the scores are.
    Column("model", String),  # The model's name. Null stands for every name of that version.
    Column("carried_from", Integer),
    UniqueConstraint("model_version", "bundle_key"),
)

# Admins' decisions. Only ever appended to, so concurrent calls cannot lose each other's work.
# A model version's last row rules.
activations = Table(
    "activations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_version", String, nullable=False, index=True),
    Column("revision", ForeignKey("revisions.id"), nullable=False),
    Column("model", String),  # As in revisions.
    # If false, the admin went back to the default: each server uses its own bundle's calibration.
    Column("overrides_bundle", Boolean, nullable=False, server_default=true()),
    Column("bundle_key", String),  # The calibration that the bundle had at the time.
)

# Which model versions each folder has held, in order. It tells what replaces what.
servings = Table(
    "servings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("folder", String, nullable=False, index=True),
    Column("model", String, nullable=False),
    Column("model_version", String, nullable=False),
    Column("classes", JSON, nullable=False),
    Column("review_queue", String, nullable=False),
)

kept_images = Table(
    "kept_images",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", String, nullable=False),  # The `review_queue` of its servings.
    Column("model_version", String, nullable=False),
    Column("digest", String, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("verdict", JSON, nullable=False),
    Column("decided", Boolean, nullable=False, default=False),
    Column("label", String),  # Null on a decided image means background.
    Column("sketch", LargeBinary, nullable=False),  # In units of the model's group distance.
    Column("image", LargeBinary, nullable=False),
    Column("exported", Boolean, nullable=False, server_default=false()),  # With its present label.
    Column("put_back", Boolean, nullable=False, server_default=false()),  # It was once decided.
    UniqueConstraint("model", "digest"),
    sqlite_autoincrement=True,  # An id that a page still shows never names another image.
)
