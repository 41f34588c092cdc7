"""Makes the sites that the bundled sensor-trust networks learn from, and fits them."""
