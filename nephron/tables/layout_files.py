"""A table's layout as a TOML file, whose keys are the options of `Layout`."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nephron import quantities
from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Category, Field, Quantity, Text
from nephron.engine.version import bundled_versions
from nephron.errors import InvalidRequestError, UnusableVersionError
from nephron.rows import Row, row_of
from nephron.runtime.atomic import whole_file
from nephron.runtime.toml import read_toml

BY_INPUT = ("columns", "units", "codes", "values")
COMPANIONS = ("_unit", "_comparator")  # after an input's name, in `columns`
_TEXTS = ("decimal", "date_order", "encoding", "sheet")
_KEYS = (*_TEXTS, "other_inputs", *BY_INPUT)


def write(path: Path, options: Mapping[str, Any]) -> None:
    """Saves the options that are set."""
    import tomlkit

    codes = {
        name: {str(code): str(meaning) for code, meaning in meanings.items()}
        for name, meanings in options["codes"].items()
    }
    columns = {name: header for name, header in options["columns"].items() if header is not None}
    content = {**options, "columns": columns, "codes": codes}
    content["values"] = _written(row_of(options["values"]))
    content["other_inputs"] = list(options["other_inputs"])
    with whole_file(path.expanduser().resolve()) as draft:
        draft.write_text(tomlkit.dumps({k: content[k] for k in _KEYS if content[k]}), "utf-8")


def merged(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, with those `given` in place of its own, input by input."""
    saved = read_toml(path.expanduser(), _checked, "bad_layout", "layout")
    mappings = {option: saved.get(option, {}) for option in BY_INPUT}
    for name, header in {**given["columns"], **dict.fromkeys(given["values"], "")}.items():
        if not header or header != mappings["columns"].get(name):
            _forget(name, mappings, given, path)
    names = {name for option in BY_INPUT for name in mappings[option]}
    return {
        **{option: given[option] or saved[option] for option in _TEXTS if option in saved},
        **{option: {**mappings[option], **given[option]} for option in BY_INPUT},
        "other_inputs": (*saved.get("other_inputs", ()), *given["other_inputs"]),
        "saved_names": tuple(sorted(names.difference(*(given[option] for option in BY_INPUT)))),
    }


def check_names(names: Collection[str], taken: Collection[str]) -> None:
    """Raises for a name that no known model or outcome takes, as it is probably misspelt."""
    for name in sorted(names):
        stems = {name.removesuffix(suffix) for suffix in COMPANIONS}
        if not (stems & _shared_names() or stems & _plugins_names()):
            close = difflib.get_close_matches(name.casefold(), [*taken, *_shared_names()], n=1)
            guess = f"did you mean {close[0]}? If" if close else "if"
            message = (
                f"the layout's file names {name!r}, which is no input of this model; {guess} it "
                f'is for another model, put other_inputs = ["{name}"] at the top of the file'
            )
            raise InvalidRequestError("unknown_field", message, name)


def _forget(name: str, saved: dict[str, Any], given: Mapping[str, Any], path: Path) -> None:
    """Drops what the file says of an input that is now to come from somewhere else."""
    companions = {name + suffix for suffix in COMPANIONS}
    # Neither keeping nor dropping these is safe: the other column may or may not be like this one.
    unsaid = [o for o in ("units", "codes") if name in saved[o] and name not in given[o]]
    unsaid += sorted((companions & saved["columns"].keys()) - given["columns"].keys())
    if unsaid and given["columns"].get(name):
        message = (
            f"{path} describes another column for {name}, so its {' and '.join(unsaid)} may not "
            "hold for this one; give that too, or change the file"
        )
        raise InvalidRequestError("bad_layout", message, name)
    for option, mapping in saved.items():
        saved[option] = {n: v for n, v in mapping.items() if n not in {name, *companions}}


def _checked(content: dict[str, Any]) -> dict[str, Any]:
    if not content:
        raise ValueError("it is empty")
    for key, value in content.items():
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        if key in _TEXTS:
            _check_texts({key: value})
        elif key == "other_inputs":
            if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
                raise ValueError('other_inputs must be a list of names, such as ["marker"]')
        elif not isinstance(value, dict):
            raise ValueError(f"{key} must be a table, under the line [{key}]")
        elif misplaced := [name for name in value if name in _KEYS]:
            raise ValueError(f"{misplaced[0]} is under [{key}]; move it to the top of the file")
        elif key == "codes":
            for name, meanings in value.items():
                if not isinstance(meanings, dict):
                    raise ValueError(f'codes.{name} must be a table, such as {{ 1 = "yes" }}')
                _check_texts(meanings, f"codes.{name}.")
        elif key != "values":
            _check_texts(value, f"{key}.")
    return content


def _check_texts(table: Mapping[str, Any], within: str = "") -> None:
    for key, value in table.items():
        if isinstance(value, dict):
            raise ValueError(f"{within}{key} must be text; put quotes around a key that has a dot")
        if not isinstance(value, str):
            raise ValueError(f"{within}{key} must be text, in quotes")


def _written(row: Row) -> dict[str, Any]:
    """A row in the types that TOML has, as `row_of` reads it back."""
    written = {}
    for name, (value, unit) in row.items():
        own = list(map(_written, value)) if isinstance(value, list) else value
        written[name] = {"number": own, "unit": unit} if unit else own
    return written


@cache
def _shared_names() -> set[str]:
    kinds = vars(quantities).values()
    return {kind.name for kind in kinds if isinstance(kind, Quantity | Category | Text)}


@cache
def _plugins_names() -> set[str]:
    """What bundled models and their outcomes take. It loads them all, so it is asked last."""
    return {each.name for outer in _plugins_fields() for each in (outer, *outer.fields)}


def _plugins_fields() -> Iterator[Field]:
    from nephron.outcomes import find_outcome

    for plugin in installed_plugins().values():
        for outcome in plugin.outcomes:
            yield from outcome.columns
    for _, version in bundled_versions():
        with suppress(UnusableVersionError):
            spec = version.load().spec
            yield from spec.inputs
            for target in spec.targets:
                yield from find_outcome(target).columns
