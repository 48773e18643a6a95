"""Install one program from conda-forge with nothing but Python: install_program.py NAME FOLDER."""

import os
import sys
from pathlib import Path

from nephron.runtime import conda

VERSIONS = {
    "buf": "1.*",
    "docker-compose": "5.*",
    "grpcurl": "1.*",
    "kustomize": "5.*",
    "postgresql": "18.*",
    "prometheus": ">=2.34",
    "redis-server": "8.*",
}

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    conda.install(f"{name} {VERSIONS[name]}", Path(folder))
    print(f"installed {name} in {folder}", flush=True)
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down so soon after them
