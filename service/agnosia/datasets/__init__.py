"""Find images and their labels where users keep them."""
