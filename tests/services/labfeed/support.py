"""A lab system, a destination and a listener on loopback, and invented messages."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import tomlkit
from click.testing import CliRunner

from nephron import Client
from nephron.runtime.settings import Settings
from nephron_cli.main import main
from nephron_labfeed import store_status
from nephron_labfeed.config import load_config
from nephron_labfeed.server import Feed
from nephron_labfeed.store import owned_store
from nephron_serving.ports import listen
from tests.support import eventually

CREATININE = "2160-0^Creatinine^LN"


def observation(value, status="F", code=CREATININE, unit="mg/dL"):
    return f"OBX|1|NM|{code}||{value}|{unit}|||||{status}\r"


def message(control_id, value=None, status="F", *, patient="P1", more="", **given):
    """By default of a man who is 50 at collection."""
    own = {
        "sent": "20260301120000",
        "kind": "ORU^R01",
        "mode": "P",
        "acks": "|",
        "origin": "LIS|LAB",
    }
    own |= {"born": "19760101", "sex": "M", "taken": "20260301080000", "name": "TEST^ONE"} | given
    return (
        (
            "MSH|^~\\&|{origin}|NEPHRON|HOSP|{sent}||{kind}|{0}|{mode}|2.5.1|||{acks}\r"
            "PID|1||{1}^^^HOSP&1.2.3&ISO^MR||{name}||{born}|{sex}\r"
            "OBR|1|PL-{1}|FI-{1}^LIS|UE^Renal panel^L|||{taken}\r"
        ).format(control_id, patient, **own)
        + ("" if value is None else observation(value, status))
        + more
    )


def segments(block, name):
    """Split by hand, so that no test leans on the listener's own reading."""
    lines = [line.split("|") for line in block.decode().split("\r") if line.startswith(name)]
    return [[*fields[:1], *["|"] * (name == "MSH"), *fields[1:], *[""] * 30] for fields in lines]


def read_result(block):
    msh, pid, obr, obx = (segments(block, name)[0] for name in ("MSH", "PID", "OBR", "OBX"))
    return SimpleNamespace(
        **{"block": block, "id": msh[10], "mode": msh[11], "patient": pid[3].split("^")[0]},
        **{"order": obr[3], "value": obx[5], "flag": obx[8], "status": obx[11], "obx": obx},
        notes=" ".join(nte[3] for nte in segments(block, "NTE")),
    )


def blocks_from(connection):
    held = b""
    while chunk := connection.recv(65536):
        *whole, held = (held + chunk).split(b"\x1c\r")
        yield from (block.removeprefix(b"\x0b") for block in whole)


class Sender:
    def __init__(self, address, tls=None, source="127.0.0.1"):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), 20, (source, 0))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.blocks = blocks_from(self.socket)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def post(self, text):
        self.socket.sendall(
            b"\x0b" + (text.encode() if isinstance(text, str) else text) + b"\x1c\r"
        )

    def send(self, text):
        """The acknowledgement, or None if the connection is closed instead."""
        with suppress(OSError, StopIteration):
            self.post(text)
            return self.receive()
        return None

    def receive(self):
        (msa,) = segments(next(self.blocks), "MSA")
        return SimpleNamespace(code=msa[1], id=msa[2], cause=msa[3])


class Destination:
    """`answer` gives a result's MSA-1 and MSA-2, or None for silence."""

    def __init__(self, port=0, tls=None):
        self._server, self._tls = listen("127.0.0.1", port), tls
        self.port, self.seen, self.taken = self._server.getsockname()[1], [], []
        self.answer = lambda result: ("AA", result.id)
        self._is_closing = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self._server.close()

    def wait_for(self, count):
        eventually(lambda: len(self.taken) >= count)
        return self.taken

    def _accept(self):
        while True:
            connection, _ = self._server.accept()
            if self._is_closing:
                return connection.close()
            threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, plain):
        with suppress(OSError), plain, self._secured(plain) as connection:
            for block in blocks_from(connection):
                self.seen.append(result := read_result(block))
                if answer := self.answer(result):
                    if answer == ("AA", result.id):
                        self.taken.append(result)
                    ack = "MSH|^~\\&|EHR||||||ACK|1|P|2.5.1\rMSA|{}|{}\r".format(*answer)
                    connection.sendall(b"\x0b" + ack.encode() + b"\x1c\r")

    def _secured(self, connection):
        return self._tls.wrap_socket(connection, server_side=True) if self._tls else connection


def configure(home, port, sender=(), destination=(), **limits):
    lab = {"application": "LIS", "facility": "LAB", "models": [{"model": "ckd-epi-2021-cr"}]}
    config = {"senders": {"lab": lab | dict(sender)}} | limits
    config["destination"] = {"host": "127.0.0.1", "port": port} | dict(destination)
    (path := home / "labfeed.toml").write_text(tomlkit.dumps(config))
    return path


@contextmanager
def listening(home, gateway, port, **config):
    """The listener in a thread of this process."""
    settings = Settings(home=home, labfeed_file=configure(home, port, **config), drain_seconds=0.2)
    with ExitStack() as stack:
        store = stack.enter_context(owned_store(settings))
        server = stack.enter_context(listen("127.0.0.1", 0))
        client = stack.enter_context(Client(gateway, timeout=2))
        feed, runner = Feed(settings, load_config(settings), store, client), asyncio.Runner()
        loop, address = runner.get_loop(), f"127.0.0.1:{server.getsockname()[1]}"
        running = feed.run(server, lambda: None)
        (thread := threading.Thread(target=loop.run_until_complete, args=[running])).start()

        def count(kind, state):
            return store_status.counts(store)[kind][state]

        def settled():
            eventually(lambda: not (count("messages", "waiting") or count("results", "waiting")))

        def send(*messages):
            with Sender(address) as sender:
                return [sender.send(text).code for text in messages]

        try:
            yield SimpleNamespace(
                address=address, store=store, feed=feed, count=count, settled=settled, send=send
            )
        finally:
            loop.call_soon_threadsafe(feed.stopped.set)
            thread.join()
            runner.close()


def metric(feed, name):
    """A metric's values, by the values of their labels."""
    samples = (sample for family in feed.feed.collect() for sample in family.samples)
    return {(*s.labels.values(),): s.value for s in samples if s.name == f"nephron_labfeed_{name}"}


def operate(home, *arguments):
    return CliRunner().invoke(main, ["labfeed", *arguments], env={"NEPHRON_HOME": str(home)})


def status(home):
    return json.loads(operate(home, "status", "--format", "json").stdout)
