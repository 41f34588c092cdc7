"""What a field means (MSSI)."""
