"""Measurements of demonstrations and of the agents that learn from them."""
