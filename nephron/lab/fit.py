"""Whether a model, as its gateway describes it, can be used on a site's lab messages."""

from nephron.errors import InvalidRequestError, UnusableVersionError
from nephron.lab.site_map import SiteMap
from nephron.v1 import model_pb2


def check_fit(model: model_pb2.Model, site: SiteMap) -> None:
    """Raises if the gateway is too old, or if the site map looks back for a marker."""
    if not model.states_lab_form:
        message = (
            f"the gateway is older than this client, and does not say how {model.name} is read "
            "from lab messages or written to them; upgrade the gateway"
        )
        raise UnusableVersionError("gateway_too_old", message)
    for field in model.inputs:
        if field.name in site.look_back_days and field.quantity.lab.marker:
            message = (
                f"{field.name} always comes from the specimen itself; "
                "take it out of [look_back_days] in the site map"
            )
            raise InvalidRequestError("bad_map", message)
