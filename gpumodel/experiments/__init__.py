"""What starts or compares runs: training on arrays, sweeps, the rate finder, pruning, summaries and reports."""
