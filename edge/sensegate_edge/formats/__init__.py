"""Messages and tables in, released readings out."""
