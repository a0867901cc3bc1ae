"""The page of copies and near copies, as `cmlmi duplicates` lists them."""

import threading
from concurrent.futures import Future, wait
from functools import lru_cache

from flask import Blueprint, Response, make_response, render_template

from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.jobs.duplicates import Duplicates, find_duplicates
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.web.grid import Page, Tile
from cmlmi_spark.web.parameters import current_index

GROUPS_A_PAGE, IMAGES_A_GROUP = 24, 12
SECONDS_TO_WAIT = 3

duplicates = Blueprint("duplicates", __name__)


@duplicates.get("/duplicates")
def groups() -> Response:
    """A large collection takes minutes, so the page loads itself again until it has them."""
    index = current_index()
    features = Scoring(index.workspace.folder, index.manifest.model).features
    search = _search(index.workspace.folder, index.manifest.catalogue, features.model_dump_json())
    if not wait([search], SECONDS_TO_WAIT).done:
        return make_response(render_template("duplicates.html", page=None), {"Refresh": "2"})
    if search.exception():
        _search.cache_clear()
    page = Page.asked(len(found := search.result()), GROUPS_A_PAGE)
    shown = [(it, list(map(Tile, it.images[:IMAGES_A_GROUP]))) for it in found[page.rows]]
    return make_response(
        render_template("duplicates.html", page=page, groups=shown, total=len(found))
    )


@lru_cache(maxsize=1)
def _search(workspace: Folder, catalogue: str, features: str) -> Future[list[Duplicates]]:
    """In a thread that does not keep the server from stopping."""
    future = Future[list[Duplicates]]()

    def run() -> None:
        try:
            settings = FeatureSettings.model_validate_json(features)
            future.set_result(find_duplicates(Runner(), workspace, catalogue, settings))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
