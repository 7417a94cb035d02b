"""The Python API as released. No line of released.txt may change."""
