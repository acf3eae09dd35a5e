"""Reads the config of a Keras file or a live model."""
