"""Envs that Python steps: Gymnasium and EnvPool, in worker processes."""
