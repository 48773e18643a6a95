"""Install one program from conda-forge with nothing but Python: install_program.py NAME FOLDER."""

import sys
from pathlib import Path

from nephron import conda

VERSIONS = {"redis-server": "8.*", "buf": "1.*", "grpcurl": "1.*"}

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    conda.install(f"{name} {VERSIONS[name]}", Path(folder))
    print(f"installed {name} in {folder}")
