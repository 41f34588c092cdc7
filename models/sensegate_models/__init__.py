"""SenseGate's models and algorithms, in numpy. Nothing here does network I/O or reads a clock.

attributes     classifies a message's field as temperature, humidity and so on
sensor_trust   detects faulty sensors
traffic        detects scans, floods and beacons in a device's network flows
privacy        applies the levels of a privacy policy to times, names and values
federation     trains a model across gateways
runtimes       runs the networks in ONNX Runtime, TFLite or numpy
bundled        holds the pretrained weights
"""
