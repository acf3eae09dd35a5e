"""Writes a model out again: as a model file, or as a PyTorch module."""
