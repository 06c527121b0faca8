"""One reader a file format, and the registry that finds it."""
