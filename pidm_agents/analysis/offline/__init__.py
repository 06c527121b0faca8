"""Judging a policy from demonstrations alone: its action error, and its rollouts on a fitted model."""
