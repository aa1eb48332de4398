"""Apply a saved model, or samples, to another scene."""
