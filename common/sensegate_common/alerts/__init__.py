"""What the gateway and the cloud share about alerts: their wording, and sending them to people."""
