"""Compares two reports: which layers are the same ones, and what changed about them."""
