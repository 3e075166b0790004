"""How a batch changes a policy."""
