"""Environments: one interface, over gymnax, MuJoCo Playground and the built-in tasks."""
