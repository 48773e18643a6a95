"""Slow work in a server. Patients wait at a gate that the test opens, so no clock decides."""

import asyncio
import threading
from dataclasses import replace

from nephron import Category, Estimator, Field, Reason, Refusal, Spec
from nephron.engine.scorer import Scorer
from nephron.engine.version import Model
from nephron.quantities import AGE
from nephron.rows import row_of, stack
from nephron.runtime.settings import Settings
from nephron_gateway.backends.cache import Cache
from nephron_gateway.backends.estimators import Estimators
from nephron_gateway.core.answering import Answerer
from nephron_gateway.core.batching import MicroBatcher
from nephron_serving.slow_models import SlowModelScheduler
from tests.support import toy

STUCK, UNFINISHED = 100, 99
STAN = row_of({"engine": "stan"})


class Clinic:
    def __init__(self):
        self.gate, self.seen, self.scheduler = threading.Event(), [], SlowModelScheduler()
        engine = Field(Category("engine", "", ["stan"]), required=False)
        spec = Spec("", "", "", [Field(AGE)], [Field(AGE)], {}, [engine], slow=True)
        self.slow, self.quick = (
            Model("clinic", "1", toy(2), Scorer(Estimator(each, self._score)))
            for each in (spec, replace(spec, slow=False))
        )

    def _score(self, patients):
        self.seen += patients["age"].tolist()
        if STUCK in patients["age"]:
            assert self.gate.wait(60)
        patients.refuse(patients["age"] == UNFINISHED, Refusal(Reason.NOT_FINISHED, "", ""))
        return {"age": patients["age"]}

    def ask(self, ages, options=None, model=None):
        columns = stack([row_of({"age": age}) for age in ages])
        work = self.scheduler.run(model or self.slow, columns, len(ages), options or {})
        return asyncio.ensure_future(work)

    async def until_seen(self, count):
        while len(self.seen) < count:
            await asyncio.sleep(0.01)


def test_pieces_are_joined_in_order():
    async def run():
        return await Clinic().ask(range(95, 100)), await Clinic().ask(range(90))

    some_refused, many = asyncio.run(run())
    assert many.columns["age"].values.tolist() == list(range(90))
    assert some_refused.refusals.accepted.tolist() == [True] * 4 + [False]


def test_a_stuck_batch_holds_up_nobody_and_stops_when_its_caller_goes():
    async def run():
        batch = clinic.ask([STUCK, 1, 2, 3])
        await clinic.until_seen(1)
        await clinic.ask([50])
        batch.cancel()
        clinic.gate.set()
        await clinic.ask([60])

    clinic = Clinic()
    asyncio.run(run())
    assert clinic.seen == [STUCK, 50, 60]


def test_a_crowd_at_one_engine_leaves_threads_for_the_rest():
    async def run():
        crowd = [clinic.ask([STUCK], STAN) for _ in range(100)]
        await clinic.until_seen(4)
        await clinic.ask([50])
        await clinic.ask([1] * 30_000, model=clinic.quick)
        assert clinic.seen.count(STUCK) == 4
        clinic.gate.set()
        await asyncio.gather(*crowd)

    clinic = Clinic()
    asyncio.run(run())


def test_a_gateway_drops_an_abandoned_patient_and_caches_no_unfinished_one(redis_server):
    async def run():
        settings = Settings(redis_url=redis_server.url)
        estimators, cache = Estimators(settings), Cache(settings)
        batcher = MicroBatcher(Answerer(estimators, cache).answer_rows)

        def submit(age):
            return batcher.submit(clinic.slow, row_of({"age": age}), {})

        stuck = [submit(STUCK) for _ in range(4)]
        await clinic.until_seen(4)
        abandoned = submit(1)
        await asyncio.sleep(0.05)
        abandoned.cancel()
        clinic.gate.set()
        await asyncio.gather(*stuck)
        answers = [await submit(UNFINISHED) for _ in range(2)]
        await asyncio.gather(estimators.close(), cache.close())
        return [answer.refusal.reason for answer in answers]

    clinic = Clinic()
    assert asyncio.run(run()) == ["not_finished"] * 2
    assert clinic.seen == [STUCK] * 4 + [UNFINISHED] * 2
