"""The entry point of `python -m dpgjax.train`."""

import sys

from dpgjax.experiment.cli import main

if __name__ == "__main__":
    sys.exit(main())
