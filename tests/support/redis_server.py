"""A real Redis on loopback."""

import subprocess

import redis

from nephron_serving.ports import free_port
from tests.support import BIN, eventually

HOST = "127.0.0.1"


class RedisServer:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port(HOST)
        self.url, self.client = f"redis://{HOST}:{self._port}", redis.Redis(HOST, self._port)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [BIN / "redis-server", "--bind", HOST, "--port", str(self._port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        eventually(self.client.ping)

    def kill(self):
        self.process.kill()
        self.process.wait()
