"""Recipes, and the matrix that they describe."""

from kernelyard.recipe.matrix import Cell, Kind, LibrarySpec, Target
from kernelyard.recipe.model import Recipe

__all__ = ["Cell", "Kind", "LibrarySpec", "Recipe", "Target"]
