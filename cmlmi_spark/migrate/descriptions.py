"""What the commits and other JSON files of earlier formats mean today."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.formats import CONVERTED, CONVERTED_IMPORTS
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Version, Workspace

Json = dict[str, Any]

FORMER_PLACES = ("index/patches", "features/_packs")
"""Format 2's overlays, which are read where they lie, and its directory of features."""


def upgraded(commit: Json) -> Json:
    """Its `format` still tells which it was written in."""
    if index := commit.get("index"):
        segments = [_segment(index, *it) for it in enumerate(index["segments"])]
        commit |= {"index": index | {"segments": segments}}
    if commit["format"] == 1:
        commit |= _imports_of(commit)
    elif commit.get("heard"):  # Format 2 kept no account of renames, so any may have been a merge.
        commit["heard"] |= {"merges": commit["renames"], "thesaurus": commit["thesaurus"]}
    return commit


def catalogue(stored: Json) -> Json:
    """Format 2 had a base and deltas for each share of the names."""
    return {
        "base": [it for part in stored["parts"] for it in part[:1]],
        "deltas": [it for part in stored["parts"] for it in part[1:]],
    }


def evaluation(joint: Folder, stored: Json) -> Json:
    """One that names no protocol is by the papers'. Where that removed no word, the two agree."""
    if "protocol" in stored:
        return stored
    n_words = read_table(joint, "words.parquet", ["word"]).num_rows
    protocol = "blind" if n_words == stored["words"] else "papers"
    return stored | {"protocol": protocol, "vocabulary": n_words}


def labels_of_candidate(version: Version) -> str | None:
    """Format 1 began by keeping them under `labels`."""
    return version.candidate_labels or version.labels


def labels_of_model(workspace: Workspace, version: Version) -> str | None:
    """While a candidate's took their place, only an earlier version names them."""
    if version.candidate_labels or not version.candidate:
        return version.labels
    alone = (it for it in workspace.history() if it.model == version.model and not it.candidate)
    return next((it.labels for it in alone), None)


def heard_by(description: Json) -> int:
    """The stamp of the latest verdict that a model's joint part can have learned."""
    if "heard" in description or not description["joint"]:
        return int(description.get("heard", 0))
    began = datetime.strptime(description["joint"].split("-")[0], "models/%Y%m%dT%H%M%S")
    return int(began.replace(tzinfo=UTC).timestamp() + 1) * 10**9


def import_name(origin: list[Any]) -> str:
    digest = hashlib.sha256(json.dumps(origin).encode()).hexdigest()
    return f"{CONVERTED_IMPORTS}-0-{digest[:12]}.parquet"


def _segment(index: Json, number: int, stored: Json) -> Json:
    """A commit of format 2 may still name the segments and the tables of format 1."""
    layer = [f"{index['tables']}{CONVERTED}{number}", stored["files"], 0, -1]
    return stored | {
        "joint": stored.get("joint", index["model"]),
        "suffix": "" if stored.get("has_boxes") else CONVERTED,
        "overlays": stored.get("patches", []),
        "tables": [layer] if stored.get("tables") is None else stored["tables"],
    }


def _imports_of(commit: Json) -> Json:
    """Format 1 had no log. Its imports are named for the tables that they follow from."""
    index = commit.get("index") or {}
    labels = commit.get("labels")
    origin = [commit.get("catalogue"), index.get("tables"), index.get("labels")]
    imports, corrections, of_candidate = [], [], None
    if index:
        imports, corrections = [import_name(origin)], [import_name([*origin, "corrections"])]
    if labels != index.get("labels"):
        imports.append(import_name([*origin, labels]))
    if waiting := commit.get("candidate_labels"):
        of_candidate = [*imports, import_name([*origin, labels, waiting])]
    return {"imports": imports, "corrections": corrections, "candidate_imports": of_candidate}
