"""Today's format, and the one way from the readers of a workspace to `migrate`."""

from importlib import import_module
from typing import Any

from cmlmi_spark.storage import Folder

FORMAT = 3
CONVERTED = "-converted"
CONVERTED_IMPORTS = f"verdicts/imports/{0:020d}"


def older_formats(module: str) -> Any:
    """Found by name, since converting takes the writers of every layer above this one."""
    return import_module(f"cmlmi_spark.migrate.{module}")


def is_converted(name: str) -> bool:
    """Whether the file follows from those of an older format."""
    return CONVERTED in name or name.startswith(CONVERTED_IMPORTS)


def holder_of(workspace: Folder, name: str) -> Folder:
    """Where to read a file. Until a writer stores a converted one, a reader makes its own."""
    if is_converted(name) and not workspace.exists(name):
        return older_formats("storing").private_copy(workspace, name)
    return workspace
