"""Many runs: their placement, their ranking, and the tuner."""
