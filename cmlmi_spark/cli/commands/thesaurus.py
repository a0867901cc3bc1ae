"""`cmlmi thesaurus`"""

from typing import TYPE_CHECKING

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_csv, print_json
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log

if TYPE_CHECKING:
    from cmlmi_spark.workspace.versions import Version


@click.command()
@click.argument("source", metavar="[FILE]", required=False)
@options.workspace
@click.option("--language", metavar="CODE", help="Whose SKOS labels are the words, such as fr.")
@click.option("--keep-case", is_flag=True, help="Keep Turkey apart from turkey.")
@click.option("--remove", is_flag=True, help="Go on without a thesaurus.")
@options.as_json
def command(
    source: str | None,
    workspace: "options.Workspace",
    language: str | None,
    keep_case: bool,
    remove: bool,
    as_json: bool,
) -> None:
    """Set the workspace's synonyms and broader words.

    FILE is SKOS, a Lightroom keyword list, or a table with the columns word, broader and synonyms.
    It may also be `embedded`, for the hierarchies in the images' own keywords. With no FILE, the
    current thesaurus is printed as a table.

    \b
    Examples:
      cmlmi thesaurus subjects.ttl -w workspace --language fr
      cmlmi thesaurus embedded -w workspace
      cmlmi thesaurus -w workspace > words.csv
    """
    from cmlmi_spark.jobs.thesaurus_editing import remove_thesaurus, set_thesaurus

    if source is None and (language or keep_case or (as_json and not remove)):
        raise InputError("These options are for setting a thesaurus: name a FILE.")
    if remove and source is not None:
        raise InputError("A FILE replaces the thesaurus: leave out --remove, or the FILE.")
    if remove:
        version = remove_thesaurus(workspace)
        log.info("Version %d has no thesaurus", version.number)
    elif source is not None:
        version = set_thesaurus(workspace, source, language, keep_case)
        _report(workspace, version)
    else:
        _print(workspace)
        return
    if as_json:
        print_json({"version": version.number, **version.summary})


def _report(workspace: "options.Workspace", version: "Version") -> None:
    from cmlmi_spark.numerics.arrow_columns import first_few
    from cmlmi_spark.words.thesaurus import Thesaurus
    from cmlmi_spark.words.vocabulary import Vocabulary

    counts = "{concepts:,} concepts and {synonyms:,} synonyms".format(**version.summary)
    log.info("Version %d has a thesaurus of %s", version.number, counts)
    if version.model is None:
        log.info("%s has no model yet: its first training will use the thesaurus", workspace.folder)
        return
    thesaurus = Thesaurus.of(workspace, version)
    words = Vocabulary.of_model(workspace.model_folder(version)).words
    if lacking := [word for word in words if not thesaurus.knows(word)]:
        log.info(
            "It lacks %d of the model's %d words: %s",
            len(lacking),
            len(words),
            first_few(lacking, 8),
        )
    if moved := [f"{it} -> {thesaurus.word(it)}" for it in words if thesaurus.word(it) != it]:
        log.info("It prefers another name for %d of them: %s", len(moved), first_few(moved, 8))


def _print(workspace: "options.Workspace") -> None:
    from cmlmi_spark.words.thesaurus import Thesaurus

    if not (thesaurus := Thesaurus.of(workspace, workspace.current())):
        raise InputError(f"{workspace.folder} has no thesaurus: name a FILE to set one.")
    rows = []
    for word, names in sorted(thesaurus.synonyms().items(), key=lambda it: it[0].casefold()):
        synonyms = [it for it in names if thesaurus.word(it) == word]
        search_only = [it for it in names if it not in synonyms]
        cells = map(_cell, (thesaurus.broader(word), synonyms, search_only))
        rows.append([word, *cells, thesaurus.uri(word)])
    width = max([3, *(at + 1 for at in (3, 4) if any(row[at] for row in rows))])
    header = ["word", "broader", "synonyms", "search only", "uri"]
    print_csv(header[:width], (it[:width] for it in rows))


def _cell(words: list[str]) -> str:
    """A full-width semicolon inside a word is the same word when it is read back."""
    return ";".join(word.replace(";", "\uff1b") for word in words)
