"""The description of a model of format 1 does not list its files."""

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.models.model import load_model
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import FeatureStore


def damage_in(workspace: Folder, model: str, store: FeatureStore) -> dict[str, str]:
    """The cause by the file's name. Only tagging an image shows which arrays a model needs."""
    loaded = load_model(workspace.child(model))
    try:
        if contents := store.some(1):
            loaded.predict(store.fetch(contents, loaded.views))
    except DamagedFileError as error:
        if (name := error.place.removeprefix(f"{workspace}/")).startswith(model):
            return {name: error.cause}
    return {}
