"""The ways to get from images to a graph and its held-out scores."""
