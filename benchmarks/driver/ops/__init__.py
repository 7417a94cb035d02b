"""Every public op beside PyTorch: `scripts/bench --ops`."""
