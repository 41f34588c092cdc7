"""The gRPC services."""

# In the state folder: credentials for the operator's commands on the cloud's own machine.
OPERATOR_FILE = "operator.json"
