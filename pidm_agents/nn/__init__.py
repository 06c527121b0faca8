"""The parts that agents are made of, so that a comparison measures methods and not plumbing."""
