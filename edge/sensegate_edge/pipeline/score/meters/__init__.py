"""The checks of meters and of electrical readings that must agree with each other.

`meter.Meter` follows one running total. It gives each reading both its verdict and a corrected
total, from which aggregates take their increase. `power.PowerCheck` compares a power with voltage
and current. The scorer applies both through `DeviceChecks`.
"""
