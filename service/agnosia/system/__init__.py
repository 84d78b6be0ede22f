"""What the machine provides: cores, threads, files and the terminal."""
