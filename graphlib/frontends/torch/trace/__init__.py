"""Runs `forward` on tensors that have no data, and records each call."""
