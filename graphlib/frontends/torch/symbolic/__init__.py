"""Sizes that have names."""
