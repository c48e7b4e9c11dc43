"""Recipes, the repository that holds them, and the targets that they describe."""

from kernelyard.recipe.model import Recipe
from kernelyard.recipe.repository import Repository
from kernelyard.recipe.target import Library, Target

__all__ = ["Library", "Recipe", "Repository", "Target"]
