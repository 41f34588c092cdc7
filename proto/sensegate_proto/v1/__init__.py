"""Version 1 of the contract. Run scripts/generate_stubs.py after editing a .proto file."""
