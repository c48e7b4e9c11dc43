"""Smoke tests of installed artifacts, and the receipts that record them."""
