"""What this machine has, which targets fit it, and whether those that are installed work."""
