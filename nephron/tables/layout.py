"""The options for reading a table. A new one goes here, and its flag in the CLI's `arguments`."""

from collections.abc import Collection, Mapping
from dataclasses import InitVar, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from nephron.errors import InvalidRequestError
from nephron.tables import layout_files
from nephron.tables.layout_files import BY_INPUT, COMPANIONS

DATE_ORDERS = ("dmy", "mdy", "ymd")
_NOT_KEYWORDS = {"values", "encoding", "sheet", "other_inputs", "saved_names", "point_likely"}


@dataclass(frozen=True)
class Layout:
    """How to read a table. The mappings are by input name.

    `layout` is a TOML file that `save_layout` wrote. It fills in what the other options leave out.

    Raises `InvalidRequestError` for a decimal mark or a date order that is not known, or a file
    that cannot be used.
    """

    columns: Mapping[str, str] = field(default_factory=dict)  # its header, or empty for none
    units: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)  # the same for every row
    decimal: str = ""  # the decimal mark; then the other one separates thousands
    encoding: str | None = None
    codes: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # what each stands for
    date_order: str = ""
    sheet: str = ""
    # Names that are passed over for a model that does not take them.
    other_inputs: Collection[str] = field(default=(), kw_only=True)
    layout: InitVar[Path | str | None] = field(default=None, kw_only=True)
    # Set from `layout`: the names that only the file gives.
    saved_names: Collection[str] = field(default=(), kw_only=True, repr=False)
    # Set by a file's reader: False where `1.234` may be over a thousand.
    point_likely: bool = field(default=True, kw_only=True)

    def __post_init__(self, layout: Path | str | None) -> None:
        if layout:
            for name, value in layout_files.merged(Path(layout), vars(self)).items():
                object.__setattr__(self, name, value)
        if self.decimal not in ("", ".", ","):
            raise InvalidRequestError("wrong_type", "decimal must be '.' or ','", "decimal")
        if self.date_order not in ("", *DATE_ORDERS):
            message = f"date_order must be {' or '.join(DATE_ORDERS)}"
            raise InvalidRequestError("wrong_type", message, "date_order")

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> Self:
        """Sorts a call's keywords into a data frame's options and the values for every row."""
        options = {"layout", *(option.name for option in fields(cls))} - _NOT_KEYWORDS
        values = {name: value for name, value in given.items() if name not in options}
        return cls(values=values, **{name: given[name] for name in options if given.get(name)})

    def save_layout(self, path: Path | str) -> None:
        """Writes these options, and no row of the table, for `layout=` or `--layout` to read."""
        layout_files.write(Path(path), vars(self))

    def narrowed(self, taken: Collection[str]) -> Self:
        """The layout for a model that takes these names, without what is meant for other models.

        Raises InvalidRequestError if the saved file has a name that no known model takes.
        """
        listed = {name + suffix for name in self.other_inputs for suffix in ("", *COMPANIONS)}
        layout_files.check_names({*self.saved_names} - {*taken} - listed, taken)
        unused = {*self.saved_names, *listed} - {*taken}
        kept: dict[str, Any] = {
            option: {n: v for n, v in getattr(self, option).items() if n not in unused}
            for option in BY_INPUT
        }
        return replace(self, **kept)
