"""Presents a report: as pictures, tables and machine-readable formats."""
