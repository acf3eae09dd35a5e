"""Explains a call that fails, and finds a way to go on after it."""
