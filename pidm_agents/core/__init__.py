"""What every agent shares: the `Agent` and `Policy` contracts, the registry, rollouts and evaluation."""
