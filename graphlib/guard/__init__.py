"""Keeps a user's code from changing anything: every write goes to an overlay, and is thrown away."""
