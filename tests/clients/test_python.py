"""Installs nephron-client into fresh environments, and calls a protected gateway from them."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from nephron.runtime.secrets import write_secrets
from nephron.v1 import gateway_pb2, values_pb2
from nephron_gateway.admission.clients import add_client
from tests.support import ROOT, Running, blocks

pytestmark = pytest.mark.slow

CLIENT = ROOT / "clients" / "python"
PROJECT = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]
UV = ROOT / ".tools" / "uv" / "bin" / "uv"

# CKD-EPI 2021 (Inker et al., NEJM 2021), for a woman of 60 with a creatinine of 106 umol/L.
EGFR = 142 * (106 / 88.4 / 0.7) ** -1.2 * 0.9938**60 * 1.012


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass
class Environment:
    folder: Path

    def __post_init__(self):
        run(sys.executable, "-m", "venv", "--without-pip", self.folder, cwd=self.folder)
        self.python = self.folder / "bin" / "python"

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder)
        return self

    def uv(self, *arguments):
        run(UV, "pip", *arguments, "--python", self.python, cwd=self.folder)
        return self

    def prints(self, program, cwd=None):
        return run(self.python, "-W", "error", "-c", program, cwd=cwd or self.folder)


def lowest(requirements):
    return [requirement.replace(">=", "==") for requirement in requirements]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("dist"))
    (built,) = WheelBuilder(str(CLIENT)).build(directory=folder, versions=["standard"])
    return built


@pytest.fixture(scope="module")
def git_url():
    """The last commit, without changes that are not committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    return f"nephron-client @ git+{ROOT.as_uri()}@{commit}#subdirectory=clients/python"


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    if sys.version_info >= (3, 13):
        pytest.skip("the oldest libraries have no wheels for this Python")
    environment = Environment(tmp_path_factory.mktemp("oldest"))
    return environment.uv("install", "--compile-bytecode", wheel, *lowest(PROJECT["dependencies"]))


@pytest.fixture(scope="module")
def newest(git_url, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("newest")).pip("install", git_url)


@pytest.fixture(params=["oldest", "newest"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The folder in which the examples run."""
    write_secrets(keys := tmp_path_factory.mktemp("keys"))
    token = add_client(keys / "clients.toml", "lab", models=["ckd-epi-*", "kfre-4"], simulate=True)
    (keys / "lab.token").write_text(f"{token}\n")
    return keys


def protected(home, keys, **settings):
    settings |= {"tls_cert": keys / "server.crt", "tls_key": keys / "server.key"}
    settings |= {"clients_file": keys / "clients.toml", "audit_dir": keys / "audit"}
    return Running(home, "serve", "gateway", port=0, **settings)


@pytest.fixture(scope="module")
def with_token(home, keys):
    with protected(home, keys) as running:
        yield running.address


@pytest.fixture(scope="module")
def mutual(home, keys):
    with protected(home, keys, client_ca=keys / "ca.crt") as running:
        yield running.address


def assert_prints_its_comments(environment, example, keys):
    printed = environment.prints(example, keys)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", example)


def test_the_wheel_holds_the_nephron_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "nephron").rglob("*") if path.is_file())
    assert names == {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}


def test_it_takes_under_120_mb_with_its_libraries(installed):
    files = (path for path in (installed.folder / "lib").rglob("*") if path.is_file())
    assert 30e6 < sum(path.stat().st_size for path in files) < 120e6


def test_the_first_example_scores_with_tls_and_a_token(installed, with_token, keys):
    (example,) = [block for block in blocks("docs/scoring.md", "python") if "tls_ca" in block]
    example = example.replace("kidney.example.org:50051", with_token)
    assert_prints_its_comments(installed, example, keys)


def test_it_scores_and_fails_as_documented_with_mutual_tls(installed, mutual, keys):
    program = f"""
import json, nephron

def outcome(model="ckd-epi-2021-cr", age=60, **changes):
    given = dict(token=open("lab.token").read(), tls_cert="client.crt", tls_key="client.key")
    with nephron.Client({mutual!r}, tls_ca="ca.crt", **given | changes) as client:
        try:
            assert client.describe(model) in client.models() and client.shadows() == []
            return client.score(model, age=age, sex="F", creatinine="106 umol/L")["egfr"]
        except (nephron.NephronError, nephron.RefusedError) as error:
            return type(error).__name__

anonymous = outcome(tls_cert=None, tls_key=None, timeout=0.5)
print(json.dumps([outcome(), outcome(age=17), outcome(token="x"), outcome("toy"), anonymous]))
"""
    egfr, *errors, anonymous = json.loads(installed.prints(program, keys))
    assert egfr == pytest.approx(EGFR, rel=1e-9)
    assert errors == ["RefusedError", "UnauthenticatedError", "PermissionDeniedError"]
    assert anonymous in ("UnavailableError", "DeadlineError")


def test_columns_have_the_bytes_and_values_of_plainly_built_messages(installed):
    numbers = [0.1, -0.0, 1e308, 5e-324, float("inf")]
    times = values_pb2.Column(numbers=[1.5, 2.5, 3.5], unit="h")
    expected = gateway_pb2.ScoreBatchRequest(
        model="m",
        inputs={
            "x": values_pb2.Column(numbers=numbers, unit="mg/dL"),
            "sex": {"texts": {"values": ["F", "µ"], "indices": [0, 1, 1, 0, 0]}},
            "samples": {"table": {"lengths": [2, 0, 0, 1, 0], "columns": {"time": times}}},
        },
    )
    refusal = {"refusal": {"reason": "missing"}, "rows": [0, 3]}
    response = gateway_pb2.ScoreBatchResponse(outputs=expected.inputs, refusals=[refusal])
    program = f"""
from nephron.protocol import wire
from nephron.v1.gateway_pb2 import ScoreBatchResponse

response = ScoreBatchResponse.FromString({response.SerializeToString()!r})
columns, size = wire.read_columns(response.outputs)
print(wire.batch_request("m", columns, {{}}).SerializeToString().hex())
print(columns["x"].numbers.tolist(), wire.read_answers(response).spread()["x"].numbers.tolist())
"""
    written, values = installed.prints(program).splitlines()
    # A map's order on the wire is not fixed, so the lengths and the messages are compared.
    assert len(bytes.fromhex(written)) == expected.ByteSize()
    assert gateway_pb2.ScoreBatchRequest.FromString(bytes.fromhex(written)) == expected
    assert values == f"{numbers} [nan, -0.0, 1e+308, nan, inf]"


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("score_table('kfre-4', None)", "nephron-client[tables]"),
        ("simulate('b2m', 10, 1)", "nephron-client[tables]"),
        ("from_settings()", "the full nephron package"),
    ],
)
def test_what_needs_more_says_what_to_install(newest, with_token, call, named):
    program = f"""
import nephron
try:
    nephron.Client({with_token!r}).{call}
except ModuleNotFoundError as error:
    print(error)
"""
    assert named in newest.prints(program)


def test_scoring_without_a_server_says_what_to_install(newest):
    program = """
import nephron
try:
    nephron.score("kfre-4", None)
except ModuleNotFoundError as error:
    print(error)
"""
    assert "the full nephron package" in newest.prints(program)


def test_the_tables_extra_scores_and_simulates_at_its_lower_bounds(wheel, local, tmp_path):
    if sys.version_info >= (3, 13):
        pytest.skip("the oldest libraries have no wheels for this Python")
    libraries = lowest([*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["tables"]])
    # As constraints, they install nothing that the extra does not ask for. SciPy needs this numpy.
    (tmp_path / "pins").write_text(re.sub("numpy==.*", "numpy==1.26.4", "\n".join(libraries)))
    environment = Environment(tmp_path).uv("install", f"{wheel}[tables]", "-c", "pins")
    program = f"""
import nephron, polars
client = nephron.Client({local.address!r})
table = polars.DataFrame({{"age": [60], "sex": ["F"], "creatinine [umol/L]": [106]}})
print(client.score_table("ckd-epi-2021-cr", table)[0, 3])
print(client.simulate("b2m", 10, seed=1, population={{"weight": "70 kg"}}).height)
"""
    egfr, drawn = map(float, environment.prints(program).split())
    assert (egfr, drawn) == (pytest.approx(EGFR, rel=1e-9), 10)


def test_uv_installs_from_git_and_pip_from_the_wheel(wheel, git_url, tmp_path):
    """The fixtures do the opposite, with the libraries."""
    environment = Environment(tmp_path).uv("install", "--no-deps", git_url)
    assert list(tmp_path.glob("lib/*/site-packages/nephron/client.py"))
    environment.uv("uninstall", "nephron-client").pip("install", "--no-deps", "--no-compile", wheel)
    assert list(tmp_path.glob("lib/*/site-packages/nephron/client.py"))
