"""Sizes, dtypes and templates. Nothing here knows what a model is."""
