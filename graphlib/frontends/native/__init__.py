"""Models that are written with our ops: the model file and the Python builder."""
