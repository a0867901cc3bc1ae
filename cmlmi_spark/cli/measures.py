"""A model's measures, as `run`, `train`, `evaluate` and `demo` print them."""

from collections.abc import Iterator
from typing import Any

from cmlmi_spark.cli.output import print_json, print_table

MEASURES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "words_recalled": "Words recalled",
    "map": "mAP",
    "map_by_chance": "mAP by chance",
    "map_recalled": "mAP, recalled words",
    "calibration_error": "Calibration error",
    "threshold_precision": "Precision at thresholds",
    "threshold_recall": "Recall at thresholds",
}
BOX_MEASURES = {
    "corloc": "Boxes that overlap a drawn one by half",
    "iou": "Boxes' mean overlap",
    "centre": "Boxes centred on a drawn one",
}
WORD_COLUMNS = (
    *("word", "examples", "true", "given", "precision", "recall", "average_precision"),
    *("threshold", "threshold_precision", "threshold_recall"),
)
PROTOCOLS = {
    "blind": "chosen among all the model's words",
    "papers": "chosen among the words that these images have, which flatters the model",
}


def print_evaluation(
    evaluation: dict[str, Any],
    as_json: bool,
    per_word: bool = False,
    protocol: str | None = None,
    precision: float | None = None,
) -> None:
    from cmlmi_spark.evaluation.fields import fields_at
    from cmlmi_spark.evaluation.stored import under_protocol

    evaluation = under_protocol(evaluation, protocol)
    fields = fields_at(evaluation, precision)
    # These images are stored for the report.
    words = [
        {key: it[key] for key in it if key not in ("top", "missed")}
        for it in evaluation["per_word"]
    ]
    if as_json:
        figures = {key: it for key, it in evaluation.items() if key != "precisions"}
        print_json(figures | {"per_word": words} | ({"fields": fields} if fields else {}))
        return
    n_images = f"{evaluation['images']:,}"
    where = f"{n_images} test images"
    if evaluation["source"] != "test":
        where = f"out-of-fold scores of {n_images} training images, as there are no test rows"
    print(f"{evaluation['words']:,} words, five an image, measured on {where}\n")
    measures = [(title, evaluation[key]) for key, title in MEASURES.items() if key in evaluation]
    if boxes := evaluation.get("boxes"):
        measures += [(title, boxes[key]) for key, title in BOX_MEASURES.items()]
    print_table(["Measure", "Value"], measures)
    print("", *_notes(evaluation), sep="\n")
    if fields:
        _print_fields(fields)
    if per_word:
        columns = [column for column in WORD_COLUMNS if column in words[0]]
        print()
        print_table(columns, [[word[column] for column in columns] for word in words])


def _print_fields(fields: dict[str, Any]) -> None:
    asked = next(iter(fields.values()))["asked"]
    rows = []
    for name, it in fields.items():
        worst = (
            f"{one['true']} as {one['predicted']} ({one['images']})" for one in it["confusions"][:3]
        )
        rows.append(
            [name, it["images"], it["accuracy"], it["accepted"], it["right"], "; ".join(worst)]
        )
    print()
    print_table(
        [
            "Field",
            "Images",
            "Accuracy",
            f"Accepted at {asked:g}",
            "Of which right",
            "Most confused",
        ],
        rows,
    )


def _of_folds(folds: dict[str, Any]) -> str:
    held_out = "random images"
    if folds["run"] > 1:
        held_out = f"runs of {folds['run']:,} images, by their {folds['by']},"
    if folds["backlog"]:
        return f"Folds: {held_out} were held out, which best imitates the unlabelled images."
    return f"Folds: {held_out} were held out, with too few unlabelled images to imitate."


def _notes(evaluation: dict[str, Any]) -> Iterator[str]:
    from cmlmi_spark.evaluation.measures import TAGS_PER_IMAGE
    from cmlmi_spark.evaluation.stored import n_choices

    if not evaluation.get("has_skill", True):
        from cmlmi_spark.models.training import NO_SKILL

        yield NO_SKILL
    if folds := evaluation.get("folds"):
        yield _of_folds(folds)
    protocol = evaluation["protocol"]
    yield f"Protocol '{protocol}': each image's five words are {PROTOCOLS[protocol]}."
    if n_choices(evaluation) <= TAGS_PER_IMAGE:
        yield "With so few words every image gets them all, so the first four figures say nothing."
    if wanted := evaluation.get("threshold_wanted_precision"):
        yield (
            f"At thresholds: each word has its own, as with 'annotate --precision {wanted}'. "
            f"{evaluation['threshold_words_given']:,} of the words reached theirs."
        )
    if n_copies := evaluation.get("copies"):
        yield f"It learned from {n_copies:,} of these images, or near copies: that flatters it."
