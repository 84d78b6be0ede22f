"""Choose a threshold from the scores of sample images."""
