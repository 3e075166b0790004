"""The entry point of `python -m dpgjax`."""

import sys

from dpgjax.experiment.commands import main

if __name__ == "__main__":
    sys.exit(main())
