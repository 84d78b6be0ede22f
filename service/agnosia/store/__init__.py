"""The calibration history and the review queue, in SQLite or PostgreSQL."""
