"""The open-set head on a pretrained backbone's embeddings."""
