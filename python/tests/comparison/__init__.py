"""The calls of every op, run here and in a peer. docs/comparisons.md explains."""
