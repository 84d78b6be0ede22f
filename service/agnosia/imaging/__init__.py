"""Turn encoded images into a graph's input."""
