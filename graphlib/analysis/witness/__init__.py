"""Runs a model for real on a tiny input, changes one thing, and sees what moves.

The probes know a model only as a `Subject` (ir/tape.py), so they serve any framework, and need no rule for any call.
A probe proves that one value depends on another. Whether that was meant is judged from the tape, and in doubt it was.
"""
