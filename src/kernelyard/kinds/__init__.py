"""The two kinds of recipe. Each has a module `kind`, which implements `recipe.Kind`."""
