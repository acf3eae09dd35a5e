"""Follows which axis is which, to find samples that are mixed and reshapes that scramble."""
