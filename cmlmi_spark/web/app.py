"""The web application: its routes, its guards, its failures and its server."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Flask, Response, g, jsonify, make_response, render_template, request, url_for
from waitress.server import BaseWSGIServer, create_server
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, SecurityError, Unauthorized
from werkzeug.middleware.proxy_fix import ProxyFix

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.index.query import UnknownWord, offers
from cmlmi_spark.progress import log
from cmlmi_spark.web.access import Access, guard
from cmlmi_spark.web.answering import answering
from cmlmi_spark.web.api import api
from cmlmi_spark.web.checking import checking
from cmlmi_spark.web.duplicates import duplicates
from cmlmi_spark.web.editing import editing
from cmlmi_spark.web.learner import Learner
from cmlmi_spark.web.live_index import LiveIndex
from cmlmi_spark.web.pages import pages
from cmlmi_spark.web.parameters import Search, current_index
from cmlmi_spark.web.template_filters import add_filters
from cmlmi_spark.web.uploads import LARGEST_UPLOAD, Uploads
from cmlmi_spark.web.word_pages import word_pages
from cmlmi_spark.workspace.versions import Workspace

LARGEST_REQUEST = 10**6
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; style-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}

# Each browser loads six thumbnails at a time, and searches must not wait behind them.
THREADS = 32


def create_app(workspace: Workspace, access: Access | None = None) -> Flask:
    """By default read-only, local and closed. Raises InputError if the workspace has no index."""
    app, access = Flask(__name__), access or Access()
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    guard(app, access, workspace.folder.location)
    # Of a proxy's headers, only the path that it serves the gallery under is believed.
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=0, x_proto=0, x_prefix=1)  # type: ignore[method-assign]
    app.extensions.update(live_index=(live := LiveIndex(workspace)), uploads=Uploads())
    if access.edit:
        app.extensions["learner"] = Learner(workspace, live)
    add_filters(app.jinja_env)
    for routes in (pages, word_pages, checking, duplicates, api, answering, editing):
        app.register_blueprint(routes)
    app.after_request(_add_headers)
    app.register_error_handler(SecurityError, _refuse_host)
    for failure in (HTTPException, CmlmiError, OSError):
        app.register_error_handler(failure, _explain)
    return app


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response


def _refuse_host(error: SecurityError) -> Response:
    message = "Open the gallery as 127.0.0.1, localhost, or a name that was given to --name.\n"
    return Response(message, 400, mimetype="text/plain")


def _explain(error: Exception) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}
    if isinstance(error, RequestEntityTooLarge):
        status, message = 413, f"Too large: send at most {request.max_content_length:,} bytes."
    elif isinstance(error, HTTPException):
        status, message = error.code or 500, str(error.description)
    elif isinstance(error, InputError):
        status, message = 400, str(error)
    else:
        log.warning("Cannot answer %s: %s", request.path, error)
        is_write = request.blueprint in (answering.name, editing.name)
        what = (
            "That was not saved" if is_write else "The index or the images cannot be read just now"
        )
        status, message = 503, f"{what}: {error}"
    nearest = error.nearest if isinstance(error, UnknownWord) else []
    if request.path.startswith(f"{api.url_prefix}/"):
        return make_response(jsonify(error=message, nearest=nearest), status, headers)
    if g.person is None and not g.access.public:
        return make_response(render_template("closed.html", message=message), status, headers)
    links = _offered(error) if isinstance(error, UnknownWord) else {}
    return make_response(render_template("problem.html", message=message, links=links), status)


def _offered(error: UnknownWord) -> dict[str, str]:
    """Links to the same page with other words, by their texts."""
    if request.blueprint == word_pages.name:
        return {word: url_for(str(request.endpoint), word=word) for word in error.nearest}
    index = current_index()
    kept = Search.asked().parameters
    queries = offers(error, index.full_vocabulary, index.columns)
    return {query: url_for("pages.search", **{**kept, "q": query}) for query in queries}


@contextmanager
def listening(app: Flask, address: str, port: int) -> Iterator[BaseWSGIServer]:
    """A server that has its port, and answers once it is `run`. Port 0 takes any free one."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"Cannot listen on port {port} of {address} ({cause}): choose another with --port "
            "or --host."
        ) from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Short queues are normal here.
    with listener:
        server = create_server(
            app,
            sockets=[listener],
            threads=THREADS,
            ident="cmlmi",
            max_request_body_size=LARGEST_UPLOAD + 1,
            # Or X-Forwarded-Prefix, and a --user-header of that family, might be dropped.
            clear_untrusted_proxy_headers=False,
        )
        try:
            yield server
        finally:
            server.close()
