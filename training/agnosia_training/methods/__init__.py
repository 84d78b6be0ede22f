"""The losses, the training loop, the photo head and the baselines."""
