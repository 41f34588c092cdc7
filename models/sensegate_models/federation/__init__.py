"""Training together (FedEM)."""
