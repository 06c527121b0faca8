"""Points and angles in an observation: declared or found, and what the actions do to them."""
