"""What every layer uses: messages, seeds, checked settings, registries."""
