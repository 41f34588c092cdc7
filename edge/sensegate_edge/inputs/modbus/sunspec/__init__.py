"""SunSpec: a chain of standard models in a device's holding registers, which describes itself."""
