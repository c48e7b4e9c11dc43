"""A package's dependencies for its own platform, from the configured index or channel.

Only finished wheels and conda packages are fetched, so none of their code runs.
"""
