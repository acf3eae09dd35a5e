"""Writes a model file as a PyTorch module. It makes only text, and so needs no PyTorch."""
