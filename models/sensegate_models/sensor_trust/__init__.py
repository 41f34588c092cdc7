"""Whether a sensor tells the truth (RWI)."""
