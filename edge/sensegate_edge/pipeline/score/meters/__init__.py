"""The checks of meters and of electrical readings that must agree with each other.

`meter.Meter` follows one running total. It gives each reading both its verdict and a corrected
total, from which aggregates take their increase. `checks.DeviceChecks` applies it, and the check of
power against voltage and current, to a device's samples.
"""
