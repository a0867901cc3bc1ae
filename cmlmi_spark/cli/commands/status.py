"""`cmlmi status`"""

from collections.abc import Iterator
from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.progress import Stage

SHOWN = 20
EXTENSIONS_TO_SHOW = 8
NO_MODEL = "none yet: run 'cmlmi train', or 'cmlmi teach WORD IMAGE...'"


@click.command()
@options.workspace
@options.as_json
def command(workspace: "options.Workspace", as_json: bool) -> None:
    """Show what a workspace holds, what is running, and which files were left out.

    \b
    Examples:
      cmlmi status -w workspace
      cmlmi status -w workspace --json
    """
    from cmlmi_spark.cli.output import print_json, print_table
    from cmlmi_spark.evaluation.figures import precision_figure
    from cmlmi_spark.jobs.status import status

    facts = status(workspace)
    facts["at_precision"] = facts["model"] and precision_figure(
        workspace.folder, facts["model"]["name"]
    )
    if as_json:
        print_json(facts)
        return
    if not facts["version"]:
        print_table(["Version", "none yet"], _jobs(facts))
        return
    version = f"{facts['version']}, by {facts['action']} at {facts['created']}"
    print_table(["Version", version], [*_lines(facts), *_jobs(facts)])
    if taught := facts["taught"]:
        print()
        print_table(["taught", "yes", "no", "quality", ""], map(_taught, taught[-SHOWN:]))
        if len(taught) > SHOWN:
            print(f"and {len(taught) - SHOWN:,} earlier, which --json lists")
    if facts["passed_over"]:
        print()
        header = ["passed over", "files", "by extension", "such as"]
        print_table(header, map(_passed_over, facts["passed_over"]))
    if skipped := facts["skipped"]:
        print()
        print_table(["skipped", "reason"], (list(it.values()) for it in skipped[:SHOWN]))
        if len(skipped) > SHOWN:
            print(f"and {len(skipped) - SHOWN:,} more, which --json lists")


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from cmlmi_spark.evaluation.figures import describe_precision

    state = "indexed" if facts["indexed"] else "extracted"
    yield "Collection", facts["collection"]
    yield "Images", f"{facts['images']:,} {state}, {len(facts['skipped']):,} skipped"
    for key in ("exclude", "include"):
        if facts[key]:
            yield key.title(), ", ".join(facts[key])
    yield "Preset", facts["preset"]
    yield "Model", _model(facts["model"]) if facts["model"] else NO_MODEL
    if facts["words"]:
        yield "Precision", describe_precision(facts["at_precision"])
    if count := facts["new_checks"]:
        yield "New checks", f"{count:,}: 'cmlmi train --changed' sets the thresholds by them"
    if facts["thesaurus"]:
        yield "Thesaurus", "set: 'cmlmi thesaurus' prints it"
    if renames := facts["renames"]:
        latest = ", ".join(f"{old} to {new}" for old, new in renames[-SHOWN:])
        yield "Renamed", ("..., " if len(renames) > SHOWN else "") + latest
    if unlearned := facts["unlearned"]:
        words = ", ".join(unlearned[:SHOWN]) + (", ..." if len(unlearned) > SHOWN else "")
        yield "New answers", f"on {words}: 'cmlmi train --changed' learns from them"
    if reason := facts["training_would_pay"]:
        yield "Training", f"a full 'cmlmi train' would pay: {reason}"
    for alert in facts["drift"]["alerts"]:
        yield "Alert", alert
    if facts["candidate"]:
        yield "Candidate", f"{_model(facts['candidate'])}: 'cmlmi promote' makes it current"
        if reason := facts["candidate"]["reason"]:
            yield "Held back", reason
    if facts["needs_reindex"]:
        yield "Index", f"{'out of date' if facts['indexed'] else 'none yet'}: run 'cmlmi reindex'"


def _jobs(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for job in facts["running"]:
        yield "Running", f"{job['action']} on {job['host']}"
        if job["progress"]:
            yield "Progress", str(Stage(**job["progress"]))


def _taught(word: dict[str, Any]) -> list[Any]:
    caution = "too few answers to trust its probabilities" if word["note"] else None
    return [word["word"], word["yes"], word["no"], word["quality"], caution]


def _passed_over(entry: dict[str, Any]) -> tuple[str, str, str, str | None]:
    counts = [f"{n:,} {f'.{it}' if it else 'with none'}" for it, n in entry["extensions"].items()]
    if len(counts) > EXTENSIONS_TO_SHOW:
        counts[EXTENSIONS_TO_SHOW:] = ["more in --json"]
    files = f"{entry['files']:,}{'' if entry['complete'] else ' or more'}"
    return entry["reason"], files, ", ".join(counts), entry["example"]


def _model(model: dict[str, Any]) -> str:
    if not model["words"]:
        return "no words yet: 'cmlmi teach WORD IMAGE...' adds one"
    measures = {"mAP": model["map"], "F1": model["f1"]}
    shown = (f"{name} {value:.3f}" for name, value in measures.items() if value is not None)
    return ", ".join([model["kind"], f"{model['words']:,} words", *shown])
