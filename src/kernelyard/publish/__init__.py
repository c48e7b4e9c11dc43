"""Publishing tested artifacts: the gate, and the destinations behind it."""
