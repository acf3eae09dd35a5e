"""Real runs, for the witnesses. NumPy does the work, since XLA would have to compile each call first."""
