"""The gRPC services."""

# In the state folder: credentials for the operator's commands on the cloud's own machine.
OPERATOR_FILE = "operator.json"
AUTHORITY_FILE = "authority.pem"
LOCAL_OPERATOR = "local"
OPERATOR_ROLES = ("read-only", "admin")
OFFLINE_SECONDS = 300  # how long a gateway may be gone before an alert says so
