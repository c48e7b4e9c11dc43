"""`abi-diff`: symbols and floors from the binaries, and types from their debug information."""
