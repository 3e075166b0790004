"""Every shipped config beside another checkout's: python -m benchmarks.releases OLD_CHECKOUT."""

import functools
import os
import tempfile
from pathlib import Path

from benchmarks import record

CONFIGS = (
    "pendulum",
    "mountain-car",
    "reacher",
    "swimmer",
    "lqr",
    "degris",
    "fast/pendulum",
    "fast/mountain-car",
    "fast/reacher",
    "fast/swimmer",
    "paper/dpg-td",
    "paper/noidpg-td",
    "paper/dpg-tdc",
)


def measure(config, old):
    """Each starts with an empty compilation cache."""
    found = {}
    for side, checkout in {"old": old, "new": record.ROOT}.items():
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": cache}
            summary = record.train("--config", config, "seeds=4", env=env, cwd=checkout)
        timing = summary["timing"]
        found[side] = {
            "train_s": timing["train_s"],
            "the rest_s": summary["seconds"] - timing["train_s"],
            "returns": sorted(run["return"] for run in summary["runs"]),
        }
    return found


if __name__ == "__main__":
    parser = record.parser(__doc__, CONFIGS)
    parser.add_argument("old", type=Path)
    options = parser.parse_args()
    record.each_once(
        options,
        "releases.json",
        {x: functools.partial(measure, x, options.old) for x in options.only},
    )
