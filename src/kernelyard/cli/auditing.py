"""`audit` and `abi-diff`."""

from kernelyard.cli.options import Commands


def register(commands: Commands) -> None:
    """No command is registered yet."""
