"""The forms that release 0.1.0 had and the core no longer has. The core only mixes them in."""
