"""The data that goes over the wire or into a bundle. It needs only pydantic and NumPy."""
