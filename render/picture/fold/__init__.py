"""Decides what a picture shows: which blocks are open, and what each box says."""
