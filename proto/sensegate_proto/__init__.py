"""The gRPC contract between gateways, the cloud and operators."""
