"""What every build shares, whatever its kind: the cache, the sandbox and the checks after it."""
