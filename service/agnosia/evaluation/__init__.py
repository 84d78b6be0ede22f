"""Measure a bundle on known and unknown images."""
