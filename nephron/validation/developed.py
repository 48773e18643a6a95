"""What training and recalibrating return."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nephron.statistics.tables import Section
from nephron.validation.report import Evaluated, Reported, ReportPart, render_fragment
from nephron.validation.summary import counted

NONE_HELD_OUT = "No patient was held out. Evaluate it on other patients before promoting it."


@dataclass(frozen=True)
class Developed(Reported):
    """A version that was just trained or recalibrated, with its held-out evaluation."""

    label: str
    provenance: str
    notes: Sequence[str]
    left_out: dict[str, int]
    held_out: Evaluated | None
    # Of a recalibration: the main figures before it, and cross-validated after it.
    cross_validated: dict[str, dict[str, float]] = field(default_factory=dict)
    report: str = field(default="", repr=False)  # HTML, of both; empty if there is neither

    def __repr__(self) -> str:
        lines = [f"Registered {self.label}: {self.provenance}"]
        lines += [f"On held-out patients: {self.held_out!r}" if self.held_out else NONE_HELD_OUT]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = self.held_out.facts() if self.held_out else {"Made from": self.provenance}
        facts |= {"Notes": " ".join(self.notes)} if self.notes else {}
        rows = list(counted(self.left_out, ""))
        fit = ReportPart(
            "The fit",
            f"Registered as {self.label}",
            [] if self.held_out else [NONE_HELD_OUT],
            [Section("Left out", ["", ""], rows)] if rows else [],
        )
        return render_fragment(self.label, facts, [fit, *self.parts])
