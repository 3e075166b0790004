"""The paper's claims, measured with the product's own sweeps: `python -m benchmarks.theory`."""
