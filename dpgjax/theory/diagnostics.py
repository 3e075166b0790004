def diagnostic_metrics(a, s): return {}
