"""The observation as typed things: points, angles and joints, and what the actions do to them."""
