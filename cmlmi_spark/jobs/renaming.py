"""Renaming and merging words, and undoing either. Nothing is learned, and no verdict rewritten."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.verdicts.log import person
from cmlmi_spark.verdicts.names import Renamed, first_name, renamings
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.concepts import check_levels
from cmlmi_spark.words.spelling import typed_word, word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.versions import Version, Workspace


class MergeNeeded(InputError):
    """The new name is another word's."""

    word = ""
    other = ""


class Renaming(NamedTuple):
    version: int
    old: str
    word: str
    merged: bool


class _Change(NamedTuple):
    renames: list[list[str]]
    summary: dict[str, Any]
    """`old`, `word` and `merged`, as in Renaming."""
    account: Renamed | None = None


def rename_word(
    workspace: Workspace, old: str, new: str, merge: bool = False, who: str | None = None
) -> Renaming:
    """The old name goes on standing for the word. With `merge`, `new` may be another word.

    Going back to an earlier name frees those that came after it.
    """
    typed = typed_word(new)

    def plan(verdicts: Verdicts) -> _Change:
        base, word = verdicts.version, _known(verdicts, old)
        new = verdicts.fields.spelling(typed)
        if (field := verdicts.fields.of(word)) != verdicts.fields.of(new):
            remedy = f"'{field}:VALUE'" if field else "no field's value"
            raise InputError(
                f"A word cannot enter or leave a field: {word!r} needs a name that is {remedy}."
            )
        other, first = _spelling(verdicts, new), first_name(base, verdicts.keep_case)
        if (is_merge := other not in (None, word)) and not merge:
            error = MergeNeeded(
                f"{new!r} already stands for the word {other!r}. Add --merge to make "
                f"{word!r} the same word, or choose another name."
            )
            error.word, error.other = word, str(other)
            raise error
        summary = {"old": word, "word": other if is_merge else new, "merged": is_merge}
        if word == new:
            return _Change(base.renames, summary)
        renames = base.renames if is_merge else _back_to(verdicts, first(word), new)
        if renames != base.renames and verdicts.under(renames).thesaurus.word(first(word)) == new:
            return _Change(renames, summary)
        pair = [first(word), first(str(other)) if is_merge else new]
        thesaurus = verdicts.under([*renames, pair]).thesaurus
        check_merges(thesaurus, f"With {word!r} merged into {new!r}, the thesaurus")
        when = datetime.now(UTC).isoformat(timespec="seconds")
        account = Renamed(pair[0], pair[1], is_merge, person(who), when)
        return _Change([*renames, pair], summary, account)

    return _publish(workspace, plan, who)


def undo_rename(workspace: Workspace, word: str, who: str | None = None) -> Renaming:
    """Undo the word's latest rename or merge. After a merge, `old` and `word` are the two."""

    def plan(verdicts: Verdicts) -> _Change:
        name = _known(verdicts, word)
        if (last := _last(verdicts, name)) is None:
            raise InputError(f"{name!r} has no rename or merge that can be undone.")
        place, renamed = last
        renames = [it for at, it in enumerate(verdicts.version.renames) if at != place]
        parted = verdicts.under(renames).thesaurus.word(renamed.old)
        return _Change(renames, {"old": name, "word": parted, "merged": renamed.merged})

    return _publish(workspace, plan, who)


def last_renaming(workspace: Workspace, version: Version, word: str) -> Renamed | None:
    """What `undo_rename` would undo, with the names as they then were."""
    verdicts = Verdicts.of(workspace, version)
    if (last := _last(verdicts, word)) is None:
        return None
    before = verdicts.under(version.renames[: last[0]]).thesaurus
    return last[1]._replace(old=before.word(last[1].old), new=verdicts.thesaurus.word(word))


def vocabulary_of(workspace: Workspace, version: Version) -> Vocabulary:
    """As the model has them."""
    if version.model is None:
        return Vocabulary([], [], [], keep_case=False)
    return Vocabulary.of_model(workspace.model_folder(version))


def check_merges(thesaurus: Thesaurus, source: str) -> None:
    """A word that is merged into one below it would close a cycle."""
    words = thesaurus.with_broader(thesaurus.word(new) for _, new in thesaurus.renames)
    check_levels({word: thesaurus.broader(word) for word in words}, source)


def _publish(
    workspace: Workspace, plan: Callable[[Verdicts], _Change], who: str | None
) -> Renaming:
    workspace.current()
    with workspace.running("rename"):
        while True:
            base = workspace.current()
            verdicts = Verdicts.of(workspace, base)
            renames, summary, account = plan(verdicts)
            if renames == base.renames:
                return Renaming(base.number, **summary)
            changes = _without_freed_names(verdicts, after := verdicts.under(renames))
            if account and account.merged:
                changes["joins"] = verdicts.joins_under(after, account[:2])
            if account:
                changes["renamings"] = [*base.renamings, account._asdict()]
            try:
                version = workspace.publish(
                    base, "rename", summary | {"who": person(who)}, renames=renames, **changes
                )
                return Renaming(version.number, **summary)
            except CmlmiError:
                if workspace.latest_number() == base.number:
                    raise


def _back_to(verdicts: Verdicts, first: str, name: str) -> list[list[str]]:
    """The renames without those of this word since it had the name, if it ever did."""
    own = [it for it in renamings(verdicts.version) if it and it.old == first and not it.merged]
    names = [word_key(it, verdicts.keep_case) for it in (first, *(it.new for it in own))]
    key = word_key(name, verdicts.keep_case)
    later = [[it.old, it.new] for it in own[names.index(key) :]] if key in names else []
    return [it for it in verdicts.version.renames if it not in later]


def _without_freed_names(before: Verdicts, after: Verdicts) -> dict[str, Any]:
    """A model that learned a word under a name that is now free gets the word's first name."""
    base, folder = before.version, before.workspace.folder
    first = first_name(base, before.keep_case)
    if all(it in after.version.renames for it in base.renames):
        return {}

    @cache
    def renamed(model: str) -> str:
        words = Vocabulary.of_model(folder.child(model)).words
        if not (freed := {it for it in words if after.term(it) != after.term(first(it))}):
            return model
        from cmlmi_spark.models.taught_models import read_model, write_model

        description, rows = read_model(folder, model)
        rows = [it | {"word": first(it["word"])} if it["word"] in freed else it for it in rows]
        return write_model(folder, description, rows)

    changes = {
        "model": base.model and renamed(base.model),
        "candidate": base.candidate and renamed(base.candidate),
        "index": base.index and base.index | {"model": renamed(base.index["model"])},
    }
    return {name: value for name, value in changes.items() if value != getattr(base, name)}


def _last(verdicts: Verdicts, word: str) -> tuple[int, Renamed] | None:
    accounts = reversed(list(enumerate(renamings(verdicts.version))))
    own = ((at, it) for at, it in accounts if it and verdicts.term(it.old) == verdicts.term(word))
    return next(own, None)


def _known(verdicts: Verdicts, name: str) -> str:
    if (word := _spelling(verdicts, name)) is None:
        nearest = vocabulary_of(verdicts.workspace, verdicts.version).nearest(name)
        hint = f" The nearest: {', '.join(map(repr, nearest))}." if nearest else ""
        raise InputError(f"{verdicts.workspace.folder} has no word {name!r}.{hint}")
    return word


def _spelling(verdicts: Verdicts, name: str) -> str | None:
    """The word that a name stands for, if the model, people or the thesaurus have it."""
    thesaurus, words = verdicts.thesaurus, vocabulary_of(verdicts.workspace, verdicts.version).words
    if word := {verdicts.term(it): it for it in words}.get(verdicts.term(name)):
        return thesaurus.word(word)
    if thesaurus.knows(name):
        return thesaurus.word(name)
    said = verdicts.voices([name])["word"]
    return said[0].as_py() if len(said) and word_key(name) else None
