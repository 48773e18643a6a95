"""Steady load on a gateway, with every answer checked against arithmetic done here."""

import math
import random
import threading
import time
from collections import Counter, defaultdict
from functools import partial

import grpc
import numpy as np

from nephron.protocol import wire
from nephron.rows import row_of
from nephron.v1.gateway_pb2 import ScoreRequest
from nephron.v1.gateway_pb2_grpc import GatewayServiceStub

EQUATION = "ckd-epi-2021-cr"


def ckd_epi_2021(age, sex, creatinine):
    """Inker et al., N Engl J Med 2021;385:1737."""
    kappa, alpha, factor = {"F": (0.7, -0.241, 1.012), "M": (0.9, -0.302, 1)}[sex]
    ratio = creatinine / kappa
    return 142 * min(ratio, 1) ** alpha * max(ratio, 1) ** -1.2 * 0.9938**age * factor


def equation_case(draw):
    age, sex, creatinine = draw.uniform(20, 90), draw.choice("FM"), draw.uniform(0.5, 6)
    egfr = ckd_epi_2021(age, sex, creatinine)
    return {"age": age, "sex": sex, "creatinine": f"{creatinine} mg/dL"}, "egfr", lambda _: egfr


def toy_case(draw, scales):
    """`scales` holds the scale of each version that may answer."""
    level = draw.uniform(2, 8)
    inputs = {"weight": "70 kg", "samples": [{"time": "0 h", "phosphate": f"{level} mg/dL"}]}
    return inputs, "level", lambda label: level * scales.get(label, math.nan)


CASES = {EQUATION: equation_case, "toy": partial(toy_case, scales={"toy@1": 2})}


class Load:
    """Sends on a schedule, whether or not answers come, and never retries. A third are repeats.

    `outcomes` counts each model's calls as "right", "wrong" or their gRPC status.
    """

    def __init__(self, address, rate=100, deadline=5, cases=CASES, token=""):
        self.outcomes, self.seconds, self.cached = defaultdict(Counter), [], 0
        self._address, self._rate, self._deadline, self._cases = address, rate, deadline, cases
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self._stop, self._changed, self._sent = threading.Event(), threading.Condition(), 0
        self._sender = threading.Thread(target=self._send)

    def __enter__(self):
        self._channel = grpc.insecure_channel(self._address, [("grpc.enable_http_proxy", 0)])
        grpc.channel_ready_future(self._channel).result(30)
        self._sender.start()
        self.wait(10)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._sender.join()
        self._wait_for(self._sent)
        self._channel.close()

    def wait(self, calls):
        """Until this many more calls have ended."""
        self._wait_for(len(self.seconds) + calls)

    def _wait_for(self, total):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.seconds) >= total, 120)

    @property
    def kinds(self):
        return {kind for counts in self.outcomes.values() for kind in counts}

    def __str__(self):
        counts = sum(self.outcomes.values(), Counter())
        p50, p99, worst = np.percentile(self.seconds, [50, 99, 100]) * 1000
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        return (
            f"{listed} ({self.cached:,} cached); "
            f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms"
        )

    def _send(self):
        score, due = GatewayServiceStub(self._channel).Score, time.monotonic()
        draw = random.Random(due)
        while not self._stop.wait((due := due + 1 / self._rate) - time.monotonic()):
            model = draw.choice(list(self._cases))
            patient = random.Random(draw.randrange(10)) if draw.random() < 1 / 3 else draw
            inputs, output, expected = self._cases[model](patient)
            wire.write_row(row_of(inputs), (request := ScoreRequest(model=model)).inputs)
            self._sent += 1
            call = score.future(request, timeout=self._deadline, metadata=self._metadata)
            call.add_done_callback(partial(self._judge, model, output, expected, due))

    def _judge(self, model, output, expected, due, call):
        with self._changed:
            if call.exception():
                self.outcomes[model][call.code().name] += 1
            else:
                answer = call.result()
                right = math.isclose(answer.outputs[output].number, expected(answer.model))
                self.outcomes[model]["right" if right else "wrong"] += 1
                self.cached += answer.cached
            self.seconds.append(time.monotonic() - due)
            self._changed.notify_all()
