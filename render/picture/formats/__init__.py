"""One module for each format of picture."""
