"""SenseGate's agent, which runs on an IoT gateway.

It decodes sensor messages, works out what each field means, scores how far each reading can be
trusted, and sends each output what its privacy policy allows.
"""

__version__ = "0.2.0"
