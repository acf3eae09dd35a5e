"""Says PyTorch's calls again in our own ops, so that they get the same rules and analyses as any other model."""
