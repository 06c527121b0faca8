"""Our own algorithms."""
