"""Diagnostics, errors, wording and limits. Nothing here knows what a tensor is."""
