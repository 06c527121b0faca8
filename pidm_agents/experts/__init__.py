"""Demonstrators: finding the built-in ones, recording them, and training new ones."""
