"""The entry point of `python -m dpgjax`."""

from dpgjax.cli.commands import main
from dpgjax.cli.train import run_as_process

if __name__ == "__main__":
    run_as_process(main)
