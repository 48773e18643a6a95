"""A revision of a scored order ends in the right value, a withdrawal or an alert.

CKD-EPI 2021 for a man of 50 is 38 at 2.1 mg/dL, and 74 at 1.2.
"""

import pytest

from nephron.lab.file_selection import select_all
from nephron.lab.site_map import SiteMap
from tests.lab.messages import described, obr, obx, oru, pid, scored, segment, specimens
from tests.services.labfeed.bench import DAY
from tests.services.labfeed.support import operate

ANN, BEN = "11^^^TEST^MR", "22^^^TEST^MR"
NEXT_DAY = "202403020700"
OPAQUE, URINE = "T40^Assay 40^L", "2161-8^Creatinine [Mass/volume] in Urine^LN"
UNMATCHED = "unmatched_revision"


def report(hour, *results, who=ANN, placer="REQ7", filler="LAB7", before=(), **request):
    segments = pid(who), *before, obr(filler, f2=placer, **request), *results
    text = oru(*segments, sent=f"20240303{hour}00", control=str(hour), facility="LAB")
    return text if who else text.replace(pid(who) + "\r", "")


FINAL = report(10, obx("2.1"))
CORRECTED, DELETED = obx(status="C"), obx("", status="D")
ORC = [segment("ORC", f1="CA", f2="REQ7")]

# What follows the final, the numbers that then stand, and why a message is kept.
STORIES = {
    "cancelled by placer": ([report(12, filler="", status="X")], [], ""),
    "cancelled in ORC": ([report(12, filler="", placer="", status="", before=ORC)], [], ""),
    "deleted by placer": ([report(12, DELETED, filler="")], [], ""),
    "corrected by placer": ([report(12, CORRECTED, filler="")], [74], ""),
    "cancelled by filler": ([report(12, placer="", status="X")], [], ""),
    "the placer's other order": ([report(12, filler="LAB8", status="X")], [38], ""),
    "one time of a standing order": (
        [
            report(11, obx(), filler="LAB8", taken=NEXT_DAY),
            report(12, filler="", status="X", taken=NEXT_DAY),
        ],
        [38],
        "",
    ),
    "by placer, with no time": ([report(12, filler="", status="X", taken="")], [38], UNMATCHED),
    "a mislabelled tube": ([report(12, CORRECTED, who=BEN, taken=NEXT_DAY)], [74], ""),
    "a mislabelled tube, or a number used again": (
        [report(12, CORRECTED, who=BEN, taken=NEXT_DAY, placer="")],
        [38, 74],
        UNMATCHED,
    ),
    "numbers used again": (
        [
            report(11, obx("3"), who=BEN, taken=NEXT_DAY),
            report(12, CORRECTED, who=BEN, taken=NEXT_DAY),
        ],
        [38, 74],
        "",
    ),
    "deleted for another patient": ([report(12, DELETED, who=BEN)], [38], UNMATCHED),
    "and at another time": ([report(12, DELETED, who=BEN, taken=NEXT_DAY)], [38], UNMATCHED),
    "cancelled at another time": ([report(12, status="X", taken=NEXT_DAY)], [38], UNMATCHED),
    "cancelled as another panel": ([report(12, status="X", panel="Q")], [38], UNMATCHED),
    "corrected by placer, cancelled by filler": (
        [report(11, CORRECTED, filler=""), report(12, placer="", status="X")],
        [],
        "",
    ),
    "corrected under a new code": ([report(12, obx(code=OPAQUE, status="C"))], [], "unmapped_code"),
    "deleted under a new code": (
        [report(12, obx("", "", OPAQUE, "D"), filler="")],
        [],
        "unmapped_code",
    ),
    "after the clock went back": (
        [report(13, CORRECTED), report(12, obx("", "", OPAQUE, "D"))],
        [],
        "unmapped_code",
    ),
    "for another patient, after the clock went back": (
        [report(13, CORRECTED), report(12, DELETED, who=BEN)],
        [74],
        UNMATCHED,
    ),
    "cancelled under a new code": ([report(12, obx("", "", OPAQUE, "X"))], [38], UNMATCHED),
    "another test corrected": (
        [report(11, obx(code=OPAQUE)), report(12, obx("5", code=OPAQUE, status="C"))],
        [38],
        "",
    ),
    "a test added beside it": ([report(12, obx("2.1"), obx(code=OPAQUE), status="C")], [38], ""),
    "a test with another unit": ([report(12, obx("30", "U/L", OPAQUE, "C"))], [38], ""),
    "a test with another LOINC": (
        [report(12, obx(code="2345-7^Glucose^LN", status="C"))],
        [38],
        "",
    ),
    "recoded to urine": ([report(12, obx(code=URINE, status="C"))], [], "conflicting_values"),
    "by a local code": (
        [report(12, obx(code="UC^Urine creatinine^L", status="C"))],
        [],
        "conflicting_values",
    ),
    "with no name": ([report(12, obx(code="2161-8^^LN", status="C"))], [], "conflicting_values"),
    "cancelled with no PID": ([report(12, who="", status="X")], [], ""),
    "wrong with no PID": ([report(12, obx("2.1", status="W"), who="")], [], ""),
    "cancelled with no authority": ([report(12, who="11", status="X")], [], ""),
    "with another authority": ([report(12, who="11^^^ELSE", status="X")], [38], UNMATCHED),
}


def standing(bench):
    chart = {(result.patient, result.obx[14]): result.value for result in bench.taken}
    return sorted(int(value) for value in chart.values() if value.isdigit())


def in_a_file(*messages):
    return sorted(round(own) for own in scored(*messages) if not isinstance(own, str))


@pytest.mark.parametrize(("later", "numbers", "kept"), STORIES.values(), ids=STORIES)
def test_a_revision_is_never_met_with_silence(bench, later, numbers, kept):
    for text in (FINAL, *later):
        bench.send(text)
    assert not bench.start().send()
    assert standing(bench) == in_a_file(FINAL, *later) == numbers
    assert list(bench.kept()) == [kept] * bool(kept)
    rows = select_all(described("ckd-epi-2021-cr"), specimens(FINAL, *later), SiteMap(), {})
    assert any("may be meant for creatinine" in note for note in rows[0].notes) == (
        kept == UNMATCHED
    )
    assert all(result.patient for result in bench.taken)


def test_the_deletion_of_an_unknown_repeat_is_kept(bench):
    bench.send(report(10, obx("2.1", f4="1")), report(12, obx("", status="D", f4="2")))
    assert bench.kept() == {UNMATCHED: 1}


def test_a_final_with_only_a_placer_number_is_cancelled_by_both(bench):
    messages = report(10, obx("2.1"), filler=""), report(12, status="X")
    assert bench.send(*messages) == [("F", "38"), ("D", '""')]
    assert not in_a_file(*messages)


@pytest.mark.parametrize(
    "revision",
    [
        report(12, filler="", status="X"),
        report(12, who="", status="X"),
        report(12, CORRECTED, who=BEN, taken=NEXT_DAY),
        report(12, DELETED, who=BEN, taken=NEXT_DAY),
    ],
    ids=["by placer", "no PID", "mislabelled", "another patient"],
)
def test_a_revision_after_retention_is_kept(bench, revision):
    bench.send(FINAL)
    bench.wait(31 * DAY)
    assert b"REQ7" not in bench.bytes_held()
    bench.send(revision)
    assert bench.kept()


@pytest.mark.parametrize(("meaning", "value"), [("creatinine", "74"), ("", "38")])
def test_the_site_map_settles_a_revision_under_a_new_code(bench, meaning, value):
    bench.send(FINAL, report(12, obx(code=OPAQUE, status="C")))
    assert bench.start(f"codes.T40 = '{meaning}'").send() == [("C", value)]
    assert not bench.kept()


def test_the_site_map_passes_over_another_panel(bench):
    bench.start("codes.Q = ''").send(FINAL, report(12, status="X", panel="Q"))
    assert not bench.kept()


def test_a_new_correction_settles_a_recoded_result(bench):
    bench.send(FINAL, report(12, obx(code=URINE, status="C")))
    assert bench.send(report(13, CORRECTED)) == [("C", "74")]
    operate(bench.home, "retry")
    assert not bench.send()
    assert not bench.kept()


def test_a_withdrawal_settles_an_unmatched_revision(bench):
    bench.send(FINAL, report(12, DELETED, who=BEN))
    assert bench.send(report(13, DELETED)) == [("D", '""')]
    operate(bench.home, "retry")
    assert not bench.send()
    assert not bench.kept()


def test_retry_counts_the_messages_that_a_new_site_map_may_release(bench):
    bench.send(report(10, obx(code=OPAQUE)))
    (bench.home / "map.toml").write_text("codes.T40 = 'creatinine'")
    assert operate(bench.home, "retry").stdout.endswith("now has their codes: 1\n")
    assert bench.send() == [("F", "74")]
    assert "their codes" not in operate(bench.home, "retry").stdout
