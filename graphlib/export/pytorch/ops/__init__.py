"""What each op is in PyTorch."""
