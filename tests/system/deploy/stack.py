"""The compose file's own commands, settings and health checks, as processes on loopback."""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import rattler

from nephron_serving.ports import free_port
from tests.support import BIN, ROOT, eventually

NAME = "nephron.example.org"
NOBODY = 65534
OTHER_PORTS = ("metrics", "labfeed-metrics", "destination")
SCOPE = ("--model", "*", "--simulate")
FEED = """
tls = {{cert = "/run/secrets/server.crt", key = "/run/secrets/server.key"}}
destination = {{host = "127.0.0.1", port = {}}}
[senders.lab]
application = "LIS"
facility = "LAB"
addresses = ["127.0.0.1"]
models = [{{model = "ckd-epi-2021-cr"}}]
"""


def compose_config(folder=ROOT, profile="labfeed"):
    command = [BIN / "docker-compose", "-f", "docker-compose.yml", "--profile", profile]
    command += ["config", "--format", "json"]
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return json.loads(printed.replace("$$", "$"))


def _port_of(service):
    return re.search(r"(?:port|-p) (\d+)", " ".join(service["command"]))[1]


def postgres_programs(folder):
    """Where PostgreSQL is, for the user that it runs as. For root, it is installed in `folder`."""
    programs = ROOT / ".tools" / "postgresql"
    if os.getuid():
        return programs
    # The checkout may be in root's own folder, and a copy would still read from there.
    records = map(rattler.PrefixRecord.from_path, programs.glob("conda-meta/*.json"))
    asyncio.run(rattler.install(list(records), folder / "programs", show_progress=False))
    return folder / "programs"


class Stack:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nephron-"))
        self.folder.chmod(0o711)  # PostgreSQL refuses root, and pytest's folders let nobody else in
        self.processes, self._started = {}, {}
        try:
            self._prepare()
            self.start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.stop(name)
        shutil.rmtree(self.folder)

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text()

    def address(self, name):
        return f"127.0.0.1:{self.ports[name]}"

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def environment(self, name):
        env = {"NEPHRON_HOME": "/var/lib/nephron"} | self.services[name].get("environment", {})
        return {key: self._local(name, value) for key, value in env.items()}

    def run(self, name, *command, env=None, **options):
        """As `docker compose run` would."""
        options = self._inside(name) | {"capture_output": True, "text": True} | options
        options["env"] |= env or {}
        return subprocess.run([self._local(name, part) for part in command], **options)

    def start_all(self):
        """Starts each service that is not running, once those that it depends on are healthy."""
        stopped = sorted(self.services.keys() - self.processes.keys(), key=self._depth)
        with ThreadPoolExecutor(len(self.services)) as pool:
            for name in stopped:
                self._started[name] = pool.submit(self._start_in_turn, name)
        for started in self._started.values():
            started.result()

    def start(self, name):
        command = [self._local(name, part) for part in self.services[name]["command"]]
        with (self.folder / name / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, process_group=0, **self._inside(name)
            )

    def wait_until_healthy(self, name):
        def is_healthy():
            assert self.processes[name].poll() is None, self.log(name)
            # The check starts Python, which is too dear to do all the time.
            has_spoken = re.search("(?i)ready (on|to accept)", self.log(name))
            check = self.services[name]["healthcheck"]["test"][1:]
            return has_spoken and not self.run(name, *check).returncode

        eventually(is_healthy, 180)

    def stop(self, name):
        with suppress(ProcessLookupError):
            # On this signal alone PostgreSQL stops at once and frees its shared memory.
            number = signal.SIGQUIT if name == "postgres" else signal.SIGKILL
            os.killpg(self.processes[name].pid, number)
        self.processes.pop(name).wait()

    def _prepare(self):
        self._path = f"{BIN}{os.pathsep}{ROOT / '.tools/redis-server/bin'}{os.pathsep}{os.defpath}"
        shutil.copy(ROOT / "docker-compose.yml", self.folder)
        script = [ROOT / "deploy" / "make-secrets.sh", NAME]
        subprocess.run(script, cwd=self.folder, env={"PATH": self._path}, check=True)
        config = compose_config(self.folder)
        self.services = config["services"]
        self.ports = {name: free_port("127.0.0.1") for name in [*self.services, *OTHER_PORTS]}
        (self.folder / "secrets" / "labfeed_token").touch()
        for name, service in self.services.items():
            (mounted := self.folder / name / "secrets").mkdir(parents=True)
            for secret in service["secrets"]:
                source = config["secrets"][secret["source"]]["file"]
                shutil.copy(source, mounted / Path(secret["target"]).name)
        self._create_database()
        self.token = self._add_client("lab", *SCOPE)
        own, token = self.folder / "labfeed", self._add_client("labfeed", "--model", "ckd-epi-*")
        for path in (self.folder / "secrets/labfeed_token", own / "secrets/token"):
            path.write_text(f"{token}\n")
            path.chmod(0o644)
        feed = self._local("labfeed", FEED).format(self.ports["destination"])
        (own / "labfeed.toml").write_text(feed)

    def _add_client(self, *arguments):
        added = self.run("gateway", "nephron", "clients", "add", *arguments, check=True)
        return added.stdout.strip()

    def _create_database(self):
        """What the entry point of PostgreSQL's image does with these variables."""
        self._postgres = postgres_programs(home := self.folder / "postgres")
        if os.getuid() == 0:
            for path in (home, home / "secrets", *(home / "secrets").iterdir()):
                os.chown(path, NOBODY, NOBODY)
        given = self.services["postgres"]["environment"]
        create = ["initdb", "--no-sync", "-U", given["POSTGRES_USER"]]
        create += ["--pwfile", given["POSTGRES_PASSWORD_FILE"], "-c", "unix_socket_directories="]
        done = self.run("postgres", *create, *shlex.split(given["POSTGRES_INITDB_ARGS"]))
        assert not done.returncode, done.stderr
        statement = f"CREATE DATABASE {given['POSTGRES_DB']}"
        self.run("postgres", "postgres", "--single", "postgres", input=statement, check=True)

    def _depth(self, name):
        return 1 + max(map(self._depth, self.services[name].get("depends_on", ())), default=0)

    def _start_in_turn(self, name):
        for other in self.services[name].get("depends_on", ()):
            self._started[other].result()
        self.start(name)
        self.wait_until_healthy(name)

    def _inside(self, name):
        """Nothing of this process's environment, and only the service's own secrets."""
        own = self.folder / name
        options = {"env": {"PATH": self._path, "HOME": own} | self.environment(name), "cwd": own}
        if name == "postgres":
            options["env"] |= {"PATH": f"{self._postgres}/bin:{os.defpath}", "PGDATA": "data"}
            if os.getuid() == 0:
                options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        return options

    def _local(self, name, text):
        service, own = self.services[name], self.folder / name
        home = self.folder / "volumes" / service.get("volumes", [{"source": name}])[0]["source"]
        places = {f"{n}:{_port_of(s)}": self.address(n) for n, s in self.services.items()}
        places |= {_port_of(service): self.ports[name], "9464": self.ports["metrics"]}
        places |= {"0.0.0.0": "127.0.0.1", "localhost": "127.0.0.1", "/var/lib/nephron": home}
        places |= {"/run/secrets": own / "secrets", "/tmp/home": own / "home"}
        places |= {"/etc/nephron": own, "9465": self.ports["labfeed-metrics"]}
        pattern = rf"(?<![\w-])({'|'.join(map(re.escape, places))})\b"
        return re.sub(pattern, lambda found: str(places[found[0]]), str(text))
