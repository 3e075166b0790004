"""The entry point of `python -m dpgjax`."""

from dpgjax.experiment.cli import run_as_process
from dpgjax.experiment.commands import main

if __name__ == "__main__":
    run_as_process(main)
