"""What each Keras layer and function gives."""
