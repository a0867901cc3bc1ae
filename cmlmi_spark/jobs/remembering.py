"""A command's settings, with what its workspace remembers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.workspace.versions import Version, Workspace


def settings_for(
    workspace: Workspace, version: Version, config: str | None, overrides: Mapping[str, Any]
) -> Settings:
    facts = version.spelling
    with suppress(DamagedFileError):  # A training has to be able to replace a damaged model.
        if version.model:
            facts = workspace.folder.read_json(f"{version.model}/model.json")
    settings = load_settings(config, overrides, version.extraction)
    known = (*facts.get("fields", ()), *settings.labels.known_fields)
    labels = settings.labels.model_copy(update={"known_fields": known})
    return settings.model_copy(update={"labels": labels})
