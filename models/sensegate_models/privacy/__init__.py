"""What may leave a site (SITA)."""
