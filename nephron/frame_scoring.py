"""`nephron.score`, which scores a data frame as the command scores a file."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from nephron.client import Client, Frame

if TYPE_CHECKING:
    from nephron.local_models import LocalModels
    from nephron.runtime.settings import Settings

_last_opened: "tuple[Settings, Client | LocalModels] | None" = None


def score(
    model: str | Sequence[str],
    frame: Frame,
    /,
    *,
    options: Mapping[str, Any] | None = None,
    **given: Any,
) -> Frame:
    """Scores a table, and returns one of the same kind with the results added.

    It needs no server. Like `nephron score`, it uses the registry of Nephron's settings, or their
    gateway if `server` is set. A refused row has empty outputs and a `reason`.

    Args:
        model: NAME (its champion), NAME@ALIAS or NAME@VERSION, or a list of them. With a list,
            each model reads only the table as it was given, and each result's header starts with
            its model, as in `kfre-4_risk_2y`.
        frame: A pandas or polars DataFrame, or an Arrow Table.
        options: The model's options by name.
        **given: The table's options, and any inputs that are the same for every row, as for
            `Client.score_table`.

    Raises:
        NotFoundError: There is no such model or version.
        InvalidRequestError: A column is missing or ambiguous, or an argument is wrong.
        TypeError: `model` is no name or list of names, or `frame` is not such a table.
        ModuleNotFoundError: Only nephron-client is installed.
    """
    if not find_spec("nephron_registry"):
        message = (
            "nephron.score needs the full nephron package. Install it in place of nephron-client, "
            "or call a gateway with Client.score_table"
        )
        raise ModuleNotFoundError(message, name="nephron_registry")
    from nephron.tables.frames import score_frame, score_side_by_side
    from nephron.tables.layout import Layout

    names = list(model) if isinstance(model, list | tuple) else [model]
    if not (names and all(isinstance(name, str) for name in names)):
        raise TypeError("give a model's name, or a list of names, and then the table")
    layout, models = Layout.from_keywords(given), _open_models()
    scorers = {name: models.table_scorer(name, options or {}) for name in map(str, names)}
    scored: Frame = (
        score_frame(scorers[model], frame, layout)
        if isinstance(model, str)
        else score_side_by_side(scorers, frame, layout)
    )
    return scored


def _open_models() -> "Client | LocalModels":
    """Keeps versions loaded while the settings stay the same. Aliases are read at every call."""
    global _last_opened
    from nephron.local_models import open_models
    from nephron.runtime.settings import Settings

    settings, opened = Settings.load(), _last_opened
    if opened is None or opened[0] != settings:
        opened = _last_opened = settings, open_models(settings)
    return opened[1]
