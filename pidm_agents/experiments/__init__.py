"""Benchmark suites: what they say, their trials, and running and storing those."""
