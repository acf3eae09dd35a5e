"""Analyses read a model whose templates are known, and add what they find."""
