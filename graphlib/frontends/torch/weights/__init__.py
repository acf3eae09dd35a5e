"""Compares a checkpoint with a module: for `--weights`, and for `load_state_dict` in the user's code."""
