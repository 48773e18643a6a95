import pytest

from nephron import InvalidRequestError
from nephron.runtime.secrets import server_secret, write_secrets
from nephron.runtime.settings import Settings


def test_flags_beat_variables_which_beat_the_folder_and_then_the_home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "nephron.toml").write_text(
        "port = 1\ncache_seconds = 1\npoll_seconds = 1\nserver = 'a:1'"
    )
    (tmp_path / "nephron.toml").write_text("port = 2\ncache_seconds = 2\npoll_seconds = 2.5")
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "HOME": home,
        "PORT": 3,
        "CACHE_SECONDS": 3,
        "ESTIMATORS__TOY": "u",
    }.items():
        monkeypatch.setenv(f"NEPHRON_{name}", str(value))
    s = Settings.load(port=4, server=None)
    assert (s.port, s.cache_seconds, s.poll_seconds, s.server) == (4, 3, 2.5, "a:1")
    assert s.estimators == {"toy": "u"}


def test_a_file_saved_on_windows_is_read(tmp_path, monkeypatch):
    (tmp_path / "nephron.toml").write_text("port = 7\r\n", encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    assert Settings.load().port == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "prot"),
        ("port = 'x'", "port"),
        ("port = ", "nephron.toml"),
        ("host = 'everywhere'", "host"),
        ("tls_cert = 'server.crt'", "tls_key"),
        ("cache_secret = 'short'", "cache_secret"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, monkeypatch, text, message):
    (tmp_path / "nephron.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequestError, match=message):
        Settings.load()


def test_the_home_is_private(tmp_path):
    assert Settings(home=tmp_path / "new").state("x").parent.stat().st_mode & 0o077 == 0


def test_a_secret_file_beats_nephron_toml_and_a_variable_beats_it(tmp_path, monkeypatch):
    files = {"token": "abc\r\n", "port": "1", "redis_password": "p/w", "ca.crt": "no setting"}
    for name, text in {**files, "nephron.toml": "token = 'x'"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    for name, value in {"SECRETS_DIR": tmp_path, "PORT": 2, "REDIS_URL": "redis://r:1"}.items():
        monkeypatch.setenv(f"NEPHRON_{name}", str(value))
    s = Settings.load()
    assert (s.token.get_secret_value(), s.port, s.redis_url) == ("abc", 2, "redis://:p%2Fw@r:1")
    monkeypatch.setenv("NEPHRON_SECRETS_DIR", str(tmp_path / "unmounted"))
    with pytest.raises(InvalidRequestError, match="unmounted"):
        Settings.load()


def test_a_plugin_may_have_several_replicas():
    settings = Settings.load(estimators={"a": "u", "b": "u, v", "c": ["u", "v"]})
    assert settings.replicas == {"a": ["u"], "b": ["u", "v"], "c": ["u", "v"]}


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("NEPHRON_CLIENT_FILE", "did you mean NEPHRON_CLIENTS_FILE"),
        ("nephron_client_cas", "did you mean NEPHRON_CLIENT_CA"),
        ("NEPHRON_SECRET_DIR", "did you mean NEPHRON_SECRETS_DIR"),
        ("NEPRHON_CLIENTS_FILE", "did you mean NEPHRON_CLIENTS_FILE"),
        ("NEPHRON_ESTIMATOR__TOY", "did you mean NEPHRON_ESTIMATORS"),
        ("NEPHRON_XYZ", "unset it"),
    ],
)
def test_a_misspelt_variable_is_an_error_that_names_the_near_one(monkeypatch, name, advice):
    monkeypatch.setenv(name, "hidden")
    with pytest.raises(InvalidRequestError, match=f"^{name.upper()} is not a setting; {advice}"):
        Settings.load()


def test_variables_of_kubernetes_and_of_other_programs_are_left_alone(monkeypatch):
    linked = (f"NEPHRON_GATEWAY_{end}" for end in ("SERVICE_HOST", "PORT", "PORT_50051_TCP_ADDR"))
    for name in (*linked, "PYTHON_HOME", "NEUTRON_HOST"):
        monkeypatch.setenv(name, "x")
    assert Settings.load().host == "127.0.0.1"


@pytest.mark.parametrize("name", ["service-secret", "service_secret.txt", "NEPHRON_SERVICE_SECRET"])
def test_a_secrets_file_under_a_near_name_is_an_error(tmp_path, monkeypatch, name):
    write_secrets(tmp_path)
    monkeypatch.setenv("NEPHRON_SECRETS_DIR", str(tmp_path))
    for optional in ("redis_password", "site_secret", "tracking_password"):
        (tmp_path / optional).unlink()
    assert Settings.load().service_secret
    (tmp_path / "service_secret").rename(tmp_path / name)
    with pytest.raises(InvalidRequestError, match="did you mean service_secret"):
        Settings.load()


@pytest.mark.parametrize("name", ["postgres_password", "mlflow_secret_key"])
def test_a_secret_of_the_registrys_server_may_be_a_variable(monkeypatch, name):
    monkeypatch.setenv(f"NEPHRON_{name.upper()}", "invented")
    Settings.load()
    assert server_secret(name) == "invented"
