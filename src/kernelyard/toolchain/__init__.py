"""Locked conda-forge environments: compilers for each target, and the packaging tools."""
