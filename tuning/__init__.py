"""Timing, the benchmark and the tuning sweep."""
