import getpass
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import paho.mqtt.client as paho

from support.needs import need
from support.waiting import free_port, is_listening, wait_for


class Mosquitto:
    """A real broker on loopback, spoken to with a client that the product does not use."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        need(self.program, "Mosquitto is not installed")
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        folder.mkdir(exist_ok=True)
        self.config = folder / "mosquitto.conf"
        self.config.write_text(
            f"user {getpass.getuser()}\nmax_queued_messages 1000000\n"
            f"persistence true\npersistence_location {folder}/\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def start(self):
        self.process = subprocess.Popen(
            [self.program, "-c", self.config], stderr=subprocess.DEVNULL
        )
        wait_for(lambda: is_listening(self.port))

    def stop(self):
        # Mosquitto forgets a signal that comes between its listening and its main loop.
        wait_for(lambda: self.process.terminate() or self.process.poll() is not None)

    @contextmanager
    def client(self):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, messages, retain=False):
        """Send (topic, payload) pairs at QoS 1, and wait until the broker has them."""
        with self.client() as client:
            sent = [client.publish(topic, payload, 1, retain) for topic, payload in messages]
            for message in sent:
                message.wait_for_publish(30)

    @contextmanager
    def listen(self, topic_filter):
        """Gives a list that grows with (topic, payload) pairs."""
        heard, subscribed = [], threading.Event()
        with self.client() as client:
            client.on_message = lambda _, __, got: heard.append((got.topic, got.payload))
            client.on_subscribe = lambda *_: subscribed.set()
            client.subscribe(topic_filter, 1)
            assert subscribed.wait(30)
            yield heard
