"""Judges a device's network traffic from flow records, with no labels.

`features` describes each minute of a device's connections, and the network in `network` finds scans
and floods in them. `baseline` learns what is usual for one device, and finds what is new. `device`
joins the two into a verdict. `attacks` makes the synthetic attacks that the network learns from.
"""
