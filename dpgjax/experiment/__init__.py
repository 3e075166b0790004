"""Configs, sweeps, run folders, reports and the command line."""
