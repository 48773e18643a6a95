"""The listener and a file leave the same numbers standing, and no stale one.

CKD-EPI 2021 for a man of 50 is 37.64 at 2.1 mg/dL, and 73.67 at 1.2.
"""

import hl7apy.parser

from tests.lab.messages import obr, obx, oru, pid, scored, segment

ORDER = "ORDER"  # each story gets its own order number and patients


def report(hour, *results, patient="A", mode="P", before=(), **request):
    segments = pid(f"{ORDER}{patient}^^^TEST^MR"), *before, obr(ORDER, **request), *results
    text = oru(*segments, sent=f"20240301{hour}00", control=f"{ORDER}-{hour}", facility="LAB")
    return text.replace("|P|2.5.1", f"|{mode}|2.5.1")


FINAL = report(10, obx("2.1"))
CANCELLED = report(12, status="X")
STORIES = {
    "a test message": ([FINAL, report(12, obx(status="C"), mode="T")], [38, 74]),
    "an echo": ([FINAL, report(12, obx(status="C", f15="NEPHRON"))], [38]),
    "cancelled after final": ([FINAL, report(12, obx("", status="X"))], []),
    "final after cancelled": ([report("09", obx("", status="X")), FINAL], [38]),
    "a failed run beside a good one": ([report(10, obx("2.1"), obx("", status="X"))], [38]),
    "order cancelled": ([FINAL, CANCELLED], []),
    "order cancelled, out of turn": ([CANCELLED, FINAL], []),
    "order cancelled with no time": ([FINAL, report(12, status="X", taken="")], []),
    "order cancelled in ORC": (
        [FINAL, report(12, status="", before=[segment("ORC", f1="OC")])],
        [],
    ),
    "order cancelled with a remark": ([FINAL, report(12, obx("no", code="R"), status="X")], []),
    "another panel cancelled": ([FINAL, report(12, status="X", panel="B^Blood count")], [38]),
    "moved to another patient": ([FINAL, report(12, obx(status="C"), patient="B")], [74]),
    "moved, out of turn": ([report(12, obx(status="C"), patient="B"), FINAL], [74]),
    "time corrected, out of turn": ([report(12, obx(status="C"), taken="20240229"), FINAL], [74]),
    "refiled, then withdrawn": ([FINAL, report(12, obx(status="W"), patient="B")], [38]),
    "an order number used again": (
        [FINAL, report(12, obx(status="C"), patient="B", taken="20240229")],
        [38, 74],
    ),
    "only one has OBR-22": ([FINAL, report(12, obx("", status="D"), f22="202403010955")], []),
    "OBR-22 is only a day": (
        [
            report(10, obx("2.1"), f22="202403010955"),
            report(12, obx("", status="D"), f22="20240301"),
        ],
        [],
    ),
    "reported anew after its correction": (
        [
            report(hour, obx(value, status=status), f22=f"20240301{hour}00")
            for hour, value, status in ((10, "2.1", "F"), (11, "1.2", "C"), (12, "2.1", "F"))
        ],
        [],
    ),
    "corrected to urine": ([FINAL, report(12, obx("12", status="C"), f15="UR")], []),
    "corrected to a limit": ([FINAL, report(12, obx("<0.2", status="C"))], []),
    "a very long value": ([FINAL, report(12, obx("1" * 300_000, status="C"))], []),
    "a very long sex": ([report(10, obx()).replace("|M\r", f"|{'M' * 300_000}\r")], []),
    "a very long id": ([FINAL.replace(f"{ORDER}-10", f"\xe9 {'x' * 190}")], [38]),
}


def test_every_story_ends_alike_in_both(feed, destination):
    in_files = {}
    for number, (name, (messages, _)) in enumerate(STORIES.items()):
        own = [text.replace(ORDER, f"S{number}") for text in messages]
        assert set(feed.send(*own)) == {"AA"}
        in_files[name] = sorted(round(n) for n in scored(*own) if not isinstance(n, str))
    feed.settled()
    chart = {(r.order, r.mode, r.patient, r.obx[14]): r.value for r in destination.seen}
    in_chart = {
        name: sorted(int(v) for key, v in chart.items() if key[0] == f"S{number}" and v.isdigit())
        for number, name in enumerate(STORIES)
    }
    expected = {name: numbers for name, (_, numbers) in STORIES.items()}
    assert in_files == expected
    assert in_chart == expected
    for result in {result.status: result for result in destination.seen}.values():
        assert hl7apy.parser.parse_message(result.block.decode()).validate()
