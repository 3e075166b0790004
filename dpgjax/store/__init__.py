"""Run folders, checkpoints, saved policies, migrations and log readers."""
