"""The calibration history and the review queue, in SQLite or PostgreSQL."""

from agnosia.store.history import History, Revision, SampleSet, StoredRevision

__all__ = ["History", "Revision", "SampleSet", "StoredRevision"]
