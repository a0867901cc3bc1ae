"""A small collection that the real commands have been run on."""

import csv
import io
import json
import logging
import shutil
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from cmlmi_spark.cli.main import main
from cmlmi_spark.demo.scenes import Scene
from cmlmi_spark.models.model import load_model
from cmlmi_spark.workspace.versions import Workspace

# Each word and each fold is a Spark task, and these tests have few cores.
QUICK = "training.folds = 2"
COLOUR_ONLY = f'{QUICK}\nfeatures.extractors = ["colour"]\nfeatures.levels = 1'


def succeed(*arguments):
    """Standard output and standard error. Unlike the `cmlmi` fixture, it serves any scope."""
    log = logging.getLogger("cmlmi")
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        log.handlers, log.propagate = [], True
    assert stopped.value.code == 0, err.getvalue()
    return out.getvalue(), err.getvalue()


def json_lines(*arguments):
    return [json.loads(line) for line in succeed(*arguments)[0].splitlines()]


def write_config(folder, text):
    (folder / "settings.toml").write_text(text)
    return folder / "settings.toml"


def write_labels(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "tags", "split"), *rows])
    return path


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def current_model(location):
    workspace = Workspace.at(str(location))
    return load_model(workspace.model_folder(workspace.current()))


@dataclass(frozen=True)
class Studio:
    images: Path
    labels: Path
    config: Path
    workspace: Path
    scenes: list[Scene]
    out: str
    err: str

    @property
    def rows(self):
        return [(it.image, ";".join(it.tags), it.split) for it in self.scenes if it.split]

    @property
    def photo(self):
        return self.images / self.scenes[0].image

    def copied(self, folder):
        return replace(self, workspace=shutil.copytree(self.workspace, folder / "workspace"))

    def annotate(self, *arguments):
        return json_lines("annotate", *arguments, "-w", self.workspace, "--format", "jsonl")
