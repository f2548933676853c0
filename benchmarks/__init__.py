"""Measurements of actorgraph beside its peers. Run `python -m benchmarks --help`."""
