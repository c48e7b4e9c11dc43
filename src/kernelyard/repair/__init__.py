"""Writing a wheel anew, with those of the audit's findings mended that need no rebuild."""
