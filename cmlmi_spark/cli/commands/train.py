"""`cmlmi train`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.measures import print_evaluation
from cmlmi_spark.cli.output import print_json
from cmlmi_spark.progress import log

WORDS_TO_NAME = 10
OUTCOME = ("promoted", "held_back", "reason")


@click.command()
@options.workspace
@options.training_options
@click.option("--changed", is_flag=True, help="Refit only the words whose verdicts have changed.")
@click.option("--only-if-better", is_flag=True, help="Keep the current model if it scores higher.")
@click.option("--no-promote", is_flag=True, help="Keep the current model until 'cmlmi promote'.")
def command(
    workspace: "options.Workspace",
    labels: str | None,
    vocabulary: str | None,
    as_json: bool,
    changed: bool,
    only_if_better: bool,
    no_promote: bool,
    **given: Any,
) -> None:
    """Learn a model from the stored features, and make it the current one.

    It learns from all recorded verdicts. With --labels, that file first replaces the training
    labels. After a failure, the same command carries on from the words that it finished.
    A model that is clearly worse than the current one, or lacks a third of its words, stays a
    candidate until 'cmlmi promote'.

    \b
    Examples:
      cmlmi train --labels labels.csv -w workspace
      cmlmi train --labels labels.csv -w workspace --model cascade --top-words 70
      cmlmi train --labels labels.csv -w workspace --only-if-better
      cmlmi train -w workspace --changed
    """

    if only_if_better and no_promote:
        raise click.UsageError("Give --only-if-better or --no-promote, not both.")
    choices = (given["model"], given["top_words"], given["seed"], vocabulary)
    if changed and (only_if_better or no_promote or any(it is not None for it in choices)):
        raise click.UsageError(
            "--changed keeps the model's settings, and replaces its words at once: give it only "
            "--labels, --records and the options that read them."
        )
    if changed:
        _train_changed(workspace, labels, given, as_json)
        return

    from cmlmi_spark.cli.running import job
    from cmlmi_spark.jobs.retraining import check_verdicts
    from cmlmi_spark.jobs.training import Promotion, train
    from cmlmi_spark.models.learning.word_selection import read_vocabulary
    from cmlmi_spark.words.vocabulary import Vocabulary

    promotion: Promotion = (
        "never" if no_promote else "if-better" if only_if_better else "unless-worse"
    )
    if labels is None:
        check_verdicts(workspace)
    listed = read_vocabulary(vocabulary) if vocabulary else []
    with job(workspace, given, labels) as (runner, settings):
        version, evaluation = train(runner, workspace, labels, settings, listed, promotion)
    model = workspace.folder.child(str(version.candidate or version.model))
    words = Vocabulary.of_model(model).words
    facts = {"version": version.number, "words": len(words), "refitted": words}
    facts |= {it: version.summary[it] for it in OUTCOME if it in version.summary}
    if evaluation:
        print_evaluation(facts | evaluation, as_json)
    else:
        _print_refitted(facts, as_json)
    if version.summary["promoted"]:
        log.info("This is now the current model. 'cmlmi reindex' brings it to searches.")
    elif no_promote:
        log.info("The current model is kept. 'cmlmi promote' would replace it with this one.")


def _train_changed(
    workspace: "options.Workspace", labels: str | None, given: dict[str, Any], as_json: bool
) -> None:
    from cmlmi_spark.cli.running import job
    from cmlmi_spark.evaluation.comparison import outcome
    from cmlmi_spark.evaluation.figures import describe_precision, precision_figure
    from cmlmi_spark.jobs.refitting import import_for_refitting, refit_changed
    from cmlmi_spark.words.vocabulary import Vocabulary

    with job(workspace, given) as (runner, settings):
        import_for_refitting(runner, workspace, settings)
        if labels is not None:
            from cmlmi_spark.jobs.training import import_labels

            import_labels(workspace, labels, settings, runner)
        (version, refitted), objection = refit_changed(runner, workspace)
    n_words = len(Vocabulary.of_model(workspace.model_folder(version)).words)
    facts = {"version": version.number, "words": n_words, "refitted": refitted}
    _print_refitted(facts | outcome(objection), as_json)
    if (figure := precision_figure(workspace.folder, str(version.model))) and figure["checked"]:
        log.info("%s.", describe_precision(figure))


def _print_refitted(facts: dict[str, Any], as_json: bool) -> None:
    from cmlmi_spark.numerics.arrow_columns import first_few

    if as_json:
        print_json(facts)
    elif refitted := facts["refitted"]:
        names = first_few(refitted, WORDS_TO_NAME)
        counts = f"{len(refitted):,} of {facts['words']:,} words"
        print(f"Version {facts['version']}: refitted {counts}: {names}")
    elif "held_back" not in facts:
        print(f"Version {facts['version']}: no word needs to be learned again.")
