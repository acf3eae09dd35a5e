"""Writes any model as a model file."""
