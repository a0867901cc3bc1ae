"""`cmlmi evaluate`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.measures import PROTOCOLS, print_evaluation
from cmlmi_spark.cli.output import print_json


@click.command()
@options.workspace
@click.option("--labels", metavar="FILE", help="Measure on this file's test rows instead.")
@options.precision("Also say what this --precision gives, and on what evidence.")
@click.option("--per-word", is_flag=True, help="List every word's measures too.")
@click.option("--candidate", is_flag=True, help="Show the model that awaits 'cmlmi promote'.")
@click.option(
    "--protocol",
    type=click.Choice(list(PROTOCOLS)),
    help="Choose each image's five words among all (blind, the default), or as the papers do, "
    "among those that the test images have.",
)
@options.label_reading
@options.master
@options.config
@options.as_json
def command(
    workspace: "options.Workspace",
    labels: str | None,
    precision: float | None,
    per_word: bool,
    candidate: bool,
    protocol: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Print precision, recall and the other measures of the current model.

    They come from the test rows of its label file, or from out-of-fold scores if it had none.

    \b
    Examples:
      cmlmi evaluate -w workspace --per-word
      cmlmi evaluate -w workspace --precision 0.9
      cmlmi evaluate -w workspace --protocol papers
      cmlmi evaluate -w workspace --labels checked.csv --json
    """
    from cmlmi_spark.evaluation.figures import describe_precision, precision_figure
    from cmlmi_spark.evaluation.precisions import at_precision
    from cmlmi_spark.evaluation.stored import read_evaluation, renamed
    from cmlmi_spark.models.model import joint_folder
    from cmlmi_spark.words.thesaurus import Thesaurus
    from cmlmi_spark.words.vocabulary import with_words

    version = workspace.current()
    folder = workspace.candidate_folder(version) if candidate else workspace.model_folder(version)
    with_words(folder)
    if labels is not None:
        from cmlmi_spark.cli.running import job
        from cmlmi_spark.jobs.training import evaluate

        with job(workspace, given, labels) as (runner, settings):
            evaluation = evaluate(runner, workspace, folder, labels, settings)
        figure = at_precision(evaluation, precision) if precision else None
    else:
        name = str(version.candidate if candidate else version.model)
        figure = precision_figure(workspace.folder, name, precision) if precision else None
        evaluation = {}
        if not figure or joint_folder(folder):  # Of taught words, checks are all that is known.
            evaluation = renamed(read_evaluation(folder), Thesaurus.of(workspace, version))
    more = {"at_precision": figure} if precision else {}
    if evaluation:
        print_evaluation(evaluation | more, as_json, per_word, protocol, precision)
    elif as_json:
        print_json(more)
    if precision and not as_json:
        print(f"{describe_precision(figure)}.")
