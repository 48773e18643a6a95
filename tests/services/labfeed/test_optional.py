"""Inputs that only an option needs, and outputs that a patient may lack."""

from tests.services.labfeed.support import message, observation, segments

HEIGHT = observation("170", code="8302-2^Height^LN", unit="cm")


def weight(unit):
    return observation("70", code="29463-7^Weight^LN", unit=unit)


def results(bench, text):
    bench.send(text)
    return [(line[11], line[5]) for line in segments(bench.taken[-1].block, "OBX")]


def test_height_and_weight_are_read_only_for_the_absolute_egfr(bench):
    """CKD-EPI 2021 for a man of 50 is 37.6 at 2.1 mg/dL, and Du Bois gives 1.81 m2."""
    assert bench.send(message("1", "2.1", more=HEIGHT + weight("stone"))) == [("F", "38")]
    bench.start(models=[{"model": "ckd-epi-2021-cr", "options": {"absolute": "yes"}}])
    sized = message("2", "2.1", patient="P2", more=HEIGHT + weight("kg"))
    assert results(bench, sized) == [("F", "38"), ("F", "39")]


def test_an_output_without_its_inputs_is_not_a_final_result(bench):
    values = {"duration": "4 h", "ultrafiltration": "2.5 L", "sessions_per_week": "3"}
    bench.start("codes.POST = 'bun_post'", [{"model": "dialysis-dose", "values": values}])
    levels = observation("70", code="3094-0^BUN^LN") + observation("21", code="POST^BUN^L")
    sent = results(bench, message("1", more=levels + weight("kg")))
    assert sent == [("F", "70.0"), ("F", "1.42"), ("F", "1.24"), ("X", ""), ("X", "")]
