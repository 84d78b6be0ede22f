"""A frozen backbone's embeddings of images, and their cache."""
