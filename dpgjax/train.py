"""The entry point of `python -m dpgjax.train`."""

from dpgjax.cli.train import main, run_as_process

if __name__ == "__main__":
    run_as_process(main)
