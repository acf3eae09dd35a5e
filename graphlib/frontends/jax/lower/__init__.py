"""Says a layer or a call again in our ops."""
