"""Whole steps and models of real size, from Python: `scripts/bench --steps`."""
