"""`cmlmi run`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.measures import print_evaluation
from cmlmi_spark.cli.output import print_json


@click.command()
@click.argument("images")
@options.workspace
@options.preset
@options.training_options
@options.exclusion
@options.inventory
@options.allow_deletions
def command(
    images: str,
    workspace: "options.Workspace",
    labels: str | None,
    vocabulary: str | None,
    as_json: bool,
    allow_deletions: bool,
    **given: Any,
) -> None:
    """Extract features, train a model, index the images, and print the evaluation.

    With no --labels there is no training: the images are indexed, ready for 'cmlmi teach', and
    any words that the workspace has are kept.

    \b
    Examples:
      cmlmi run photos/ --labels labels.csv -w workspace
      cmlmi run photos/ --labels labels.csv --records catalogue.csv --text-column title -w ws
      cmlmi run photos/ --labels embedded -w workspace --preset best
      cmlmi run photos/ -w workspace
    """
    from cmlmi_spark.cli.running import job
    from cmlmi_spark.index.reader import Index
    from cmlmi_spark.jobs.whole_job import run, run_without_labels
    from cmlmi_spark.models.learning.word_selection import read_vocabulary

    if labels is None and (given["model"] or given["top_words"] is not None):
        raise click.UsageError("--model and --top-words are for learning from --labels.")
    words = read_vocabulary(vocabulary) if vocabulary else []
    with job(workspace, given, is_first=True) as (runner, settings):
        if labels is not None:
            evaluation = run(runner, workspace, images, labels, settings, words, allow_deletions)
        else:
            made = run_without_labels(runner, workspace, images, settings, words, allow_deletions)
    if labels is not None:
        if evaluation:
            print_evaluation(evaluation, as_json)
        return
    index = Index(workspace, made)
    number, n_words = index.version.number, len(index.vocabulary.words)
    if as_json:
        print_json({"version": number, "images": index.size, "words": n_words})
        return
    print(f"Version {number}: {index.size:,} images and {n_words:,} words. Next:")
    for step in ("search --like IMAGE", "teach WORD IMAGE..."):
        print(f"  cmlmi {step} {options.same_workspace()}")
