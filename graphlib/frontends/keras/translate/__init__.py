"""From a Keras config to our nodes and groups."""
