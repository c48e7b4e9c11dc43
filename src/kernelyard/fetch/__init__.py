"""Getting pinned upstream source into the cache."""
