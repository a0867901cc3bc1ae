"""`cmlmi evaluate`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.learning import print_evaluation


@click.command()
@options.workspace
@click.option("--labels", metavar="FILE", help="Measure on this file's test rows instead (Spark).")
@click.option("--per-word", is_flag=True, help="List every word's measures too.")
@click.option("--candidate", is_flag=True, help="Show the model that awaits 'cmlmi promote'.")
@options.label_reading
@options.master
@options.config
@options.as_json
def command(
    location: str,
    labels: str | None,
    per_word: bool,
    candidate: bool,
    config: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Print the papers' measures for the current model.

    They come from the test rows of its label file, or from out-of-fold scores if it had none.

    \b
    Examples:
      cmlmi evaluate -w workspace --per-word
      cmlmi evaluate -w workspace --labels checked.csv --json
    """
    from cmlmi_spark.settings import load_settings
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    version = workspace.current()
    folder = workspace.candidate_folder(version) if candidate else workspace.model_folder(version)
    if labels is None:
        print_evaluation(folder.read_json("evaluation.json"), as_json, per_word)
        return

    from cmlmi_spark.spark.labels import check_labels
    from cmlmi_spark.spark.session import spark_session
    from cmlmi_spark.spark.training import evaluate

    settings = load_settings(config, options.overrides(given), version.extraction)
    check_labels(labels)
    with spark_session(settings.spark) as spark:
        print_evaluation(evaluate(spark, workspace, folder, labels, settings), as_json, per_word)
