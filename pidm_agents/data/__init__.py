"""Demonstrations: holding, checking, reading and writing them."""
