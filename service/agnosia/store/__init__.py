"""The calibration history, in SQLite or PostgreSQL."""

from agnosia.store.history import History, Revision, SampleSet

__all__ = ["History", "Revision", "SampleSet"]
