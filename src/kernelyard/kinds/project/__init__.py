"""A Python project: its own backend builds the wheel, and we finish and check that."""
