"""The web port: the dashboard, metrics and health."""

# In the state folder: where the dashboard is, for commands on the cloud's own machine.
ADDRESS_FILE = "web-address"
