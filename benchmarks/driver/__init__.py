"""Runs the workers side by side, and reports what they measured."""
