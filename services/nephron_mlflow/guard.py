"""What the registry's server refuses before MLflow sees it."""

import os
import re
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from werkzeug.datastructures import Authorization

from nephron_mlflow.accounts import READER

# The POST requests that only read. MLflow's GraphQL changes nothing, its mutations included.
_SEARCH = re.compile(
    r"/graphql|/(ajax-)?api/\d\.0/mlflow/("
    r"(runs|experiments|logged-models|traces|datasets)/search"
    r"|experiments/search-datasets|registered-models/get-latest-versions)"
)
# These run programs on this machine, or call other hosts.
_UNUSED = re.compile(r"/(ajax-)?api/\d\.0/mlflow/(assistant|gateway-proxy)\b")


def guarded(app: ASGIApp, *, read_only: bool = False, write_password: str = "") -> ASGIApp:
    """Keeps out other sites' pages, and changes from those who may not make them.

    `write_password` is what a change needs on a server that has no accounts.
    """

    def objection(method: str, path: str, headers: Headers) -> str:
        if _is_cross_origin(headers):
            return "a page from another origin cannot use this registry"
        if _UNUSED.match(path):
            return "MLflow's assistant and AI gateway are turned off here"
        if method in ("GET", "HEAD", "OPTIONS") or (method == "POST" and _SEARCH.fullmatch(path)):
            return ""
        if read_only:
            return "these pages only read; to make a change, run `nephron ui --writable`"
        account = Authorization.from_header(headers.get("authorization"))
        if account and account.get("username") == READER:  # MLflow lets any account create models
            return "this account only reads"
        given = (account and account.get("password")) or ""
        if write_password and not compare_digest(given.encode(), write_password.encode()):
            return (
                "a change needs the password in the file tracking_password of this server's home "
                "folder; to make one in these pages, run `nephron ui --writable`"
            )
        return ""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if why := objection(scope.get("method", ""), scope["path"], Headers(scope=scope)):
            refusal = JSONResponse({"error_code": "PERMISSION_DENIED", "message": why}, 403)
            await refusal(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guard


def _is_cross_origin(headers: Headers) -> bool:
    """Whether another site's page sent this. MLflow itself trusts any port of localhost."""
    if not (origin := headers.get("origin")):
        return False
    allowed = os.environ.get("MLFLOW_SERVER_CORS_ALLOWED_ORIGINS", "").replace(",", " ").split()
    return origin.partition("://")[2] != headers.get("host") and origin not in allowed
