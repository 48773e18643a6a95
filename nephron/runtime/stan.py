"""Stan for plugins: installs CmdStan, compiles each program once, and samples from it.

CmdStan and the compiled programs hold no patient data, so they are kept outside the home folder:
in NEPHRON_STAN_DIR, or else in the user's cache folder.
"""

import csv
import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nephron.errors import NephronError, UnusableVersionError

__all__ = ["Sampled", "SamplingError", "compiled", "find", "install", "sample"]

VERSION = "2.39"
# cmdstanpy starts the processes itself, so to lower their priority it is given this to start.
_AT_LOW_PRIORITY = '#!/bin/sh\nexec nice "${0%.sh}" "$@"\n'


class SamplingError(NephronError):
    """Stan failed or ran out of time on one set of data. Other data may still be sampled."""


@dataclass(frozen=True)
class Sampled:
    """Draws by variable, all chains together, and the worst diagnostics among those variables."""

    draws: Mapping[str, NDArray[np.float64]]
    r_hat: float
    ess: float  # the lesser of bulk and tail
    divergences: int


def install() -> Path:
    """Installs CmdStan unless it is there, and returns its folder. Raises NephronError."""
    from filelock import FileLock

    with FileLock(_cache() / "install.lock"):
        if not os.environ.get("CMDSTAN") and not (_prefix() / "complete").exists():
            from nephron.runtime import conda

            try:
                conda.install(f"cmdstan {VERSION}.*", _prefix())
            except Exception as error:  # rattler's errors share no base class
                message = f"CmdStan could not be installed from conda-forge: {error}"
                raise NephronError("stan_not_installed", message) from None
            (_prefix() / "complete").touch()
    return find()


def find() -> Path:
    """CmdStan's folder: that in CMDSTAN, else that of `install`, else UnusableVersionError."""
    if named := os.environ.get("CMDSTAN"):
        if (Path(named) / "bin" / "stansummary").exists():
            return Path(named).resolve()
        cause = "CMDSTAN does not name a built CmdStan; correct it, or unset it and run"
    elif (_prefix() / "complete").exists():
        return _prefix() / "bin" / "cmdstan"
    else:
        cause = "Stan needs CmdStan; on the machine that runs the model, run"
    raise UnusableVersionError("stan_not_installed", f"{cause} `nephron install-stan`")


def compiled(program: Path) -> Path:
    """The executable of a program without includes. The first call takes about half a minute."""
    from filelock import FileLock

    cmdstan = find()
    key = hashlib.sha256(bytes(cmdstan) + program.read_bytes()).hexdigest()[:16]
    executable = _cache() / "programs" / f"{program.name.partition('.')[0]}-{key}"
    if not executable.exists():
        with FileLock(f"{executable}.lock"):
            if not executable.exists():
                _compile(program, cmdstan, executable)
    return executable


def sample(
    program: Path,
    data: Mapping[str, Any],
    variables: Sequence[str],
    *,
    seed: int,
    yielding: bool = False,
    **settings: Any,
) -> Sampled:
    """Runs NUTS on `program` with `data`, for draws of `variables`. Raises SamplingError.

    If `yielding`, it runs at a low priority. `settings` are those of cmdstanpy's `sample`.
    """
    executable = compiled(program)
    if yielding:
        executable = executable.with_suffix(".sh")

    import cmdstanpy

    cmdstanpy.disable_logging()  # Stan's warnings quote the data
    with TemporaryDirectory(prefix="nephron-stan-") as folder:
        try:
            fit = cmdstanpy.CmdStanModel(exe_file=executable).sample(
                data, seed=seed, output_dir=folder, show_progress=False, **settings
            )
            draws = {name: fit.stan_variable(name) for name in variables}
            rows = _summary(fit.csv_files, variables, Path(folder) / "summary.csv")
        except TimeoutError:
            raise SamplingError("stan_timeout", "Stan did not finish in time") from None
        except (RuntimeError, subprocess.CalledProcessError):
            raise SamplingError("stan_failed", "Stan could not sample from these data") from None
        return Sampled(
            draws,
            r_hat=float(np.max([float(row["R_hat"]) for row in rows])),
            ess=float(np.min([[float(row["ESS_bulk"]), float(row["ESS_tail"])] for row in rows])),
            divergences=int(fit.method_variables()["divergent__"].sum()),
        )


def _summary(chains: Sequence[str], variables: Sequence[str], file: Path) -> list[dict[str, str]]:
    # cmdstanpy's own summary leaves a patient's posterior in a file until the process ends.
    command = [str(find() / "bin" / "stansummary"), "--sig_figs=6", f"--csv_filename={file}"]
    subprocess.run([*command, *chains], check=True, capture_output=True)
    rows = csv.DictReader(file.read_text().splitlines())
    return [row for row in rows if row["name"].partition("[")[0] in variables]


def _compile(program: Path, cmdstan: Path, executable: Path) -> None:
    # Not through cmdstanpy, which would change this process's working folder while it compiles.
    with TemporaryDirectory(dir=executable.parent) as folder:
        draft = Path(folder) / "program"
        shutil.copy(program, draft.with_suffix(".stan"))
        command = ["make", str(draft)]
        if (cmdstan.parent.parent / "conda-meta").is_dir():
            from nephron.runtime import conda

            # With the system's compiler, conda-forge's CmdStan fails to link.
            command = conda.activated(cmdstan.parent.parent, command)
        made = subprocess.run(command, cwd=cmdstan, capture_output=True, text=True)
        if made.returncode:
            message = f"{program.name} did not compile: {made.stderr[-2000:]}"
            raise UnusableVersionError("stan_not_compiled", message)
        (script := executable.with_suffix(".sh")).write_text(_AT_LOW_PRIORITY)
        script.chmod(0o755)
        draft.replace(executable)


def _cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "nephron"
    return Path(os.environ.get("NEPHRON_STAN_DIR") or default).expanduser().resolve()


def _prefix() -> Path:
    return _cache() / f"cmdstan-{VERSION}"
