"""Regenerates the figures of docs/theory.md."""

import time

import dpgjax
from benchmarks import record

if __name__ == "__main__":
    dpgjax.tune_cpu()
    from benchmarks.theory import comparisons, critics, rates, tasks

    parts = rates.PARTS | critics.PARTS | comparisons.PARTS | tasks.PARTS
    options = record.parser(__doc__, [*parts]).parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        started = time.monotonic()
        figure, found = parts[name]()
        figure.savefig(options.out / f"{name}.png", dpi=90)
        record.save(options.out / "theory.json", name, found | {"s": time.monotonic() - started})
