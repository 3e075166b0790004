"""The loop: iterations, validation, the best iterate, divergence and stopping."""
