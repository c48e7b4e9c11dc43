"""Writing a library's recipe for the first time, and moving it to a newer release."""
