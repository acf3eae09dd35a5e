"""The project's settings, and which models they name."""
