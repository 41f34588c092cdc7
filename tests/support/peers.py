"""What an independent device must offer to join tests/edge/inputs/test_every_device_input.py."""


class Peer:
    """A real server for one kind of input. It is made inside a loopback-only network namespace."""

    config: str  # the keys of its [[input]], without poll_seconds
    probe_arguments: tuple  # for `sensegate-edge probe`
    expected: set  # some of its readings, each an attribute, a value and a unit

    def __init__(self, folder):
        self.folder = folder

    def start(self):
        """Return once it answers. It may be called again after `stop`."""
        raise NotImplementedError

    def stop(self):
        """Return once it is gone. It may be called when it is not running."""
        raise NotImplementedError
