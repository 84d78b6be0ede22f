"""Which device, and how many processes, do the work."""
