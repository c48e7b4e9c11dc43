"""The values that the stages pass along, and how they are named."""
