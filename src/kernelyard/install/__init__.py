"""Installing the published target that fits a machine, with the tool that owns its environment."""
