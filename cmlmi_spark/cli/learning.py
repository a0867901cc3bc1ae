"""What `run`, `train`, `evaluate` and `demo` share: their options, and the printed measures."""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json, print_table

MEASURES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "words_recalled": "Words recalled",
    "map": "mAP",
    "map_recalled": "mAP, recalled words",
    "calibration_error": "Calibration error",
}

training_options = options.together(
    click.option(
        "--labels",
        required=True,
        metavar="FILE",
        help="A label file, or 'embedded' for the images' keywords, or 'folders'.",
    ),
    click.option(
        "--model",
        type=click.Choice(["cascade", "mixhier", "fused"]),
        help="The default is the preset's best.",
    ),
    click.option("--top-words", type=int, metavar="N", help="Learn only the N commonest words."),
    click.option(
        "--vocabulary",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE",
        help="Words, one a line, to tag even if they have no example. Needs --preset best.",
    ),
    click.option("--seed", type=int, metavar="N", help="Decides the folds and the samples."),
    options.label_reading,
    options.master,
    options.config,
    options.as_json,
)


def print_evaluation(evaluation: dict[str, Any], as_json: bool, per_word: bool = False) -> None:
    # The top images are stored for the report.
    words = [{key: it[key] for key in it if key != "top"} for it in evaluation["per_word"]]
    if as_json:
        print_json({**evaluation, "per_word": words})
        return
    n_images = f"{evaluation['images']:,}"
    where = f"{n_images} test images"
    if evaluation["source"] != "test":
        where = f"out-of-fold scores of {n_images} training images, as there are no test rows"
    print(f"{evaluation['words']:,} words, five an image, measured on {where}\n")
    print_table(["Measure", "Value"], [(title, evaluation[key]) for key, title in MEASURES.items()])
    if per_word:
        columns = ["word", "examples", "true", "given", "precision", "recall", "average_precision"]
        print()
        print_table(columns, [[word[column] for column in columns] for word in words])
