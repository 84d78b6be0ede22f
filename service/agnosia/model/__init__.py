"""A bundle, and the classifier that runs it in this process."""
