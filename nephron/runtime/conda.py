"""Programs from conda-forge, installed with nothing but Python."""

import asyncio
from pathlib import Path

import rattler
from rattler.shell import ActivationVariables, activate


def install(requirement: str, prefix: Path) -> None:
    """Installs a package, such as "cmdstan 2.39.*", and all that it needs."""

    async def solve_and_install() -> None:
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [requirement], virtual_packages=machine)
        await rattler.install(packages, prefix.resolve(), show_progress=False)

    asyncio.run(solve_and_install())


def activated(prefix: Path, command: list[str]) -> list[str]:
    """The command, run with the environment that the packages in `prefix` ask for."""
    script = activate(prefix, ActivationVariables()).script
    return ["bash", "-c", f'{script}\nexec "$@"', "bash", *command]
