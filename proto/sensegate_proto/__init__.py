"""The gRPC contract between gateways, the cloud and operators."""

import os

# gRPC reads these as it starts. The system's resolver knows every name that the user's other
# programs do (".local", say), and we report failed connections ourselves.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
