"""Finds the faults that raise no exception and make a model train badly.

Each analysis reads our own ops (see steps.py), so it serves every front end. When one is unsure, it stays silent.
"""
