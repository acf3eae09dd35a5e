"""Diagnostics and other text, for a terminal or for Markdown."""
