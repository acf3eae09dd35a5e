"""What an op's options may hold, and how each kind is read."""
