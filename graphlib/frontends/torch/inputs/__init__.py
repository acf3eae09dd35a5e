"""Settles what a module is called with: the inputs that were given, or else its own examples or a guess."""
