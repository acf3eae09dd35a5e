"""Reads the rest of a function of the user's, to see what it will do with sizes. None of that code is run."""
