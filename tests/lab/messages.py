"""Invented HL7 messages, and what becomes of them."""

from functools import cache

from nephron.engine.version import Model
from nephron.lab.hl7.reading import read_orders
from nephron.lab.revisions import collect
from nephron.lab.selection import State, select
from nephron.lab.site_map import SiteMap
from nephron.protocol.description import describe
from nephron.rows import plain, row_of
from tests.support import bundled

CREATININE = "2160-0^Creatinine^LN"
CYSTATIN = "33863-2^Cystatin C^LN"
TAKEN = "202403010830"


def segment(name, **fields):
    """`segment("PID", f3="7")` fills PID-3."""
    given = {int(key[1:]): value for key, value in fields.items()}
    return "|".join([name, *(given.get(n, "") for n in range(1, max(given) + 1))])


def msh(sent="202403011200", control="1", kind="ORU^R01", charset="", facility="WARD"):
    return f"MSH|^~\\&|LIS|{facility}|||{sent}||{kind}|{control}|P|2.5.1||||||{charset}"


def pid(number="007^^^TEST^MR", born="19740201", sex="M", name="TEST^PATIENT"):
    return segment("PID", f1="1", f3=number, f5=name, f7=born, f8=sex)


def obr(order="A1", taken=TAKEN, status="F", panel="P^Panel", **more):
    return segment("OBR", f1="1", f3=order, f4=panel, f7=taken, f25=status, **more)


def obx(value="1.2", unit="mg/dL", code=CREATININE, status="F", kind="NM", **more):
    return segment("OBX", f1="1", f2=kind, f3=code, f5=value, f6=unit, f11=status, **more)


def oru(*segments, **header):
    """A man of 50, with a default PID and OBR where the segments have none."""
    names = [text[:3] for text in segments]
    segments = list(segments)
    if "OBR" not in names:
        segments.insert(names.count("PID"), obr())
    if "PID" not in names:
        segments.insert(0, pid())
    return "\r".join([msh(**header), *segments]) + "\r"


@cache
def loaded(name):
    version = bundled(name)
    return Model(name, "1", version, version.load())


@cache
def described(name):
    return describe(loaded(name))


def specimens(*messages):
    orders = (order for text in messages for order in read_orders(text))
    return collect(own for order in orders for own in order.specimens())


def outcomes(found, model="ckd-epi-2021-cr", site=None, **values):
    """For each specimen its first output, to two decimals, or the reason that there is none."""
    answers = []
    for specimen in found:
        chosen = select(described(model), specimen, SiteMap(**site or {}), values, found)
        answer = chosen.refusal
        if chosen.state is State.READY:
            (answer,) = loaded(model).scorer.score_rows([row_of(chosen.inputs)], {})
        if isinstance(answer, dict):
            outputs = plain(answer)
            number = 100 * outputs["risk_5y"] if "risk_5y" in outputs else None
            answers.append(round(number or outputs[described(model).outputs[0].name], 2))
        else:
            answers.append(answer.reason)
    return answers


def scored(*messages, **how):
    return outcomes(specimens(*messages), **how)
