"""Benchmarks of skep beside its peers, with their results compared."""
