"""From bytes to facts: archives, binaries and their metadata. Nothing here judges them."""
