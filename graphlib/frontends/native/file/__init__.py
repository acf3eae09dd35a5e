"""Reads a YAML or JSON model file."""
