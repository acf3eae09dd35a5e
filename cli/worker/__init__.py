"""Runs users' Python in another process, so that nothing it does can reach the report or another model."""
