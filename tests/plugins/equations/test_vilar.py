import pytest

from tests.support import score


def test_it_gives_the_published_line_and_no_category():
    assert score("vilar-2015", b2m_pre="2 mg/dL") == {"residual_gfr": pytest.approx(3.815)}
    assert score("vilar-2015", b2m_pre="38.1 mg/L")["residual_gfr"] == pytest.approx(
        0.0073, abs=1e-4
    )


@pytest.mark.parametrize("level", [38.18, 38.21, 60])
def test_it_is_refused_where_it_turns_negative(level):
    refusal = score("vilar-2015", b2m_pre=f"{level} mg/L")
    assert (refusal.reason, refusal.field) == ("unsupported", "b2m_pre")
    assert "38.2 mg/L" in refusal.message
