"""The mathematics of federated training, shared by the gateways and the cloud.

The method is FedEM. The fleet trains a few small networks together (`mixture`), and each node
keeps its own weights for mixing them (`fedem`). The cloud combines the nodes' updates
(`aggregation`). Nodes that hide anything from the cloud send it only their cohort's sums
(`masking`). Nothing here does I/O.
"""
