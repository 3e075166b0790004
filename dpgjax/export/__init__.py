"""Policies as files that run without dpgjax."""
