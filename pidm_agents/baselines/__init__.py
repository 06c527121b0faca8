"""Baselines that run on the `imitation` library. Nothing else imports it."""
