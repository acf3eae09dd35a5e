"""Runs a PyTorch module for real, with weights that need no memory, for the probes of analysis/witness."""
