"""What release b93ea64 measured of a risk still opens, and decides nothing."""

import pytest

from nephron import UnusableVersionError
from nephron.validation.cohort import Cohort
from nephron_registry.workflow import Workflow
from tests.support import mlflow_of
from tests.support.cohorts import followed_frame

pytestmark = pytest.mark.slow


def test_old_risk_evaluations_are_marked_and_count_neither_way(old_site):
    workflow, mlflow = Workflow(old_site.settings), mlflow_of(old_site)
    old_site.register_bundled()
    for name in ("good-kfre", "bad-kfre", "local-kfre"):
        (old,) = workflow.evaluations(f"{name}@1")
        assert (old.counts, old.standing.startswith("no: superseded")) == (False, True)
        assert mlflow.get_model_version(name, "1").tags["latest evaluation"].startswith("supersed")
    experiment = mlflow.get_experiment_by_name("nephron").experiment_id
    notes = [run.data.tags["mlflow.note.content"] for run in mlflow.search_runs([experiment])]
    assert sum("This evaluation is superseded" in note for note in notes) == 3
    assert [each.standing for each in workflow.evaluations("local-ann@1")] == ["yes"]

    with pytest.raises(UnusableVersionError, match=r"earlier ones left out.*cannot be overridden"):
        workflow.promote("good-kfre@1", "it was good then", ["unknown-training"])
    workflow.evaluate("bad-kfre@1", Cohort(followed_frame(4000, hazard=5)))
    overrides = ["unknown-training", "unevaluated", "suspect-cohort", "low-accuracy"]
    assert not any(
        "low-accuracy" in objection
        for objection in workflow.promote("bad-kfre@1", "right here", overrides).overrides
    )


def test_a_bundled_champion_is_replaced_by_its_successor_without_an_evaluation(old_site):
    workflow = Workflow(old_site.settings)
    old_site.register_bundled()
    assert workflow.promote("progres-ckd-24@2", "newer bundled version").overrides == []
    with pytest.raises(UnusableVersionError, match="no evaluation on real patients"):
        workflow.promote("progres-ckd-24@1", "only a rollback goes back")
