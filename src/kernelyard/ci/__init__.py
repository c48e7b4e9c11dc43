"""Continuous integration: which machine builds and tests each target."""
