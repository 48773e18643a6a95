import httpx
import polars as pl
import pytest
from click.testing import CliRunner

from nephron import Version
from nephron_cli.main import main
from nephron_serving.ports import free_port
from tests.support import Running, bundled, eventually, open_registry, set_champion


def scaled(k):
    """Gives a man of 20 an eGFR of k / cystatin C."""
    parameters = bundled("ckid-u25-cys").parameters | {"adult": {"F": k, "M": k}}
    return Version.create("equations", parameters, "imported", "a test")


@pytest.mark.slow
def test_a_challenger_is_compared_on_live_traffic_and_never_answers(own_home):
    registry, name = open_registry(own_home), "challenged"
    set_champion(registry, name, scaled(100))
    registry.set_alias(name, "challenger", registry.register(name, scaled(80)))
    port = free_port("127.0.0.1")
    with Running(
        own_home, "serve", "gateway", "--port", 0, shadow_share=1, metrics_port=port
    ) as gateway:

        def tally():
            return next(s for s in gateway.client.shadows() if s.champion == f"{name}@1")

        # 100 and 80 differ in category; 25 and 20 do not; the last is refused by both.
        single = gateway.client.score(name, age=20, sex="M", cystatin_c="1 mg/L")
        table = gateway.client.score_table(
            name, pl.DataFrame({"cystatin_c [mg/L]": [1, 4, 99]}), age=20, sex="M"
        )
        assert (single["egfr"], table[:, 1].to_list()) == (100, [100, 25, None])
        eventually(lambda: tally().compared == 3)
        found = tally()
        assert (found.changed_category, found.refused, found.max_absolute_difference) == (2, 0, 20)
        assert found.mean_difference == pytest.approx(-15)

        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        labels = f'{{challenger="{name}@2",champion="{name}@1"}}'
        assert f"nephron_shadow_changed_category_total{labels} 2.0" in metrics
        assert (
            "2 (66.7%)"
            in CliRunner().invoke(main, ["shadow", name, "--server", gateway.address]).stdout
        )


def test_only_a_sample_is_shadowed(gateway, registry, request):
    name = f"sampled-{request.node.callspec.id}"
    set_champion(registry, name, scaled(100))
    registry.set_alias(name, "challenger", registry.register(name, scaled(80)))

    def compared():
        return [s.compared for s in gateway.client.shadows() if s.champion == f"{name}@1"]

    eventually(compared)
    gateway.client.score_table(
        name, pl.DataFrame({"age": [20] * 20_000}), sex="M", cystatin_c="1 mg/L"
    )
    assert 1700 < eventually(lambda: compared()[0]) < 2300
