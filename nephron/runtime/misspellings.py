"""Finds settings that would be ignored for a slip in their name, leaving a service open."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

PREFIX = "NEPHRON_"
_NEAR = 0.85  # as difflib measures likeness
# Kubernetes sets these variables, after its name, for each service in the namespace.
_LINKS = ("_SERVICE_HOST", "_SERVICE_PORT", "_PORT")


def in_variables(environment: Mapping[str, str], known: Collection[str]) -> Iterator[str]:
    """A message for each unknown NEPHRON_ variable, and for each setting under a near prefix."""
    names = [name.upper() for name in environment]
    wanted = [PREFIX + name.upper() for name in known]
    services = [name.removesuffix(_LINKS[0]) for name in names if name.endswith(_LINKS[0])]
    linked = tuple(service + link for service in services for link in _LINKS)
    for name in names:
        head, _, tail = name.partition("_")
        if name.partition("__")[0] in wanted or name.startswith(linked):
            continue
        if name.startswith(PREFIX):
            near = difflib.get_close_matches(tail.lower().partition("__")[0], known, n=1)
            advice = f"did you mean {PREFIX}{near[0].upper()}?" if near else "unset it"
            yield f"{name} is not a setting; {advice}"
        elif PREFIX + tail in wanted and difflib.get_close_matches(head, ["NEPHRON"], cutoff=0.75):
            yield f"{name} is not a setting; did you mean {PREFIX}{tail}?"


def in_secrets(folder: Path, known: Collection[str]) -> Iterator[str]:
    """A message for each file that nearly has the name of a setting that has no file."""
    files = {path.name.lower(): path for path in folder.iterdir()}
    for name in sorted(files.keys() - set(known)):
        bare = name.removeprefix(PREFIX.lower()).removesuffix(".txt")
        near = difflib.get_close_matches(bare, known, n=1, cutoff=_NEAR)
        if near and near[0] not in files:
            yield f"{files[name]} is not a setting's file; did you mean {near[0]}?"
