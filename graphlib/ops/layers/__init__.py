"""The layers of a neural network."""
