"""Proposes changes that might cure a fault, and keeps those that are proved to."""
