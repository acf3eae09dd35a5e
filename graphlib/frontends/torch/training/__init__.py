"""Finds the faults of training that only PyTorch has, in a finished trace. The others are in analysis/training."""
