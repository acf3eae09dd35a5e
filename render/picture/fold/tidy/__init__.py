"""Decides which of an imported model's nodes a reader needs, where that differs from what its front end shows."""
