"""Local novelty: each region of an image is compared with the regions of the training images."""
