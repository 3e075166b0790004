"""Where batches come from: chains with probes, a replay buffer, a log."""
