"""From a trace to a `Model`."""
