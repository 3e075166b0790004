"""Timings and figures. Run each module from the checkout: `python -m benchmarks.compare`."""
