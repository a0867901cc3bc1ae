"""What an export keeps to: some of the predicted words, only the new ones, or all but some."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.reader import Index
from cmlmi_spark.models.tagging import TagChoice
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.sql import Database


@dataclass(frozen=True)
class LeftOut:
    """Some words, by any of their names, and all that may lie below them."""

    keys: frozenset[str] = frozenset()
    keep_case: bool = False
    thesaurus: Thesaurus = field(default_factory=Thesaurus)

    @classmethod
    def named(cls, index: Index, names: Sequence[str]) -> "LeftOut":
        """Raises InputError for a name that stands for nothing, which would let its word out."""
        if not names:
            return cls()
        vocabulary = index.full_vocabulary
        keys = set()
        for name in names:
            number = vocabulary.find(name)
            if number is None and not index.thesaurus.knows(name):
                nearest = ", ".join(map(repr, vocabulary.nearest(name)))
                raise InputError(
                    f"Cannot leave out {name!r}, which neither the index nor the thesaurus has. "
                    f"The nearest words are {nearest or 'none'}."
                )
            word = index.thesaurus.word(name) if number is None else vocabulary.words[number]
            keys.add(word_key(word, vocabulary.keep_case))
        left_out = cls(frozenset(keys), vocabulary.keep_case, index.thesaurus)
        words = [word for word in dict.fromkeys(vocabulary.words) if word in left_out]
        log.info("Leaving out %d of the index's words: %s", len(words), first_few(words, 20))
        return left_out

    def __bool__(self) -> bool:
        return bool(self.keys)

    def __contains__(self, name: object) -> bool:
        words = self.thesaurus.in_any_meaning(str(name)) if self else ()
        return any(word_key(word, self.keep_case) in self.keys for word in words)


@dataclass(frozen=True)
class Selection:
    choice: TagChoice
    left_out: LeftOut = field(default_factory=LeftOut)
    answered: Mapping[str, Sequence[str]] | None = None
    """To keep to what is new: each image's words that an answer gave, and no label file."""

    @classmethod
    def of(
        cls, index: Index, choice: TagChoice, new: bool, leave_out: Sequence[str]
    ) -> "Selection":
        return cls(choice, LeftOut.named(index, leave_out), _answered(index) if new else None)

    @property
    def is_partial(self) -> bool:
        """Whether an image may have words from people that its export lacks."""
        return bool(self.left_out) or self.answered is not None


def _answered(index: Index) -> dict[str, list[str]]:
    verdicts = Verdicts.of(index.workspace, index.version, index.manifest.model)
    files = verdicts.log.answers.read(columns=["image", "content"])
    with Database() as db:
        pairs = db.keep(f"""
            SELECT photograph, any_value(word) AS word
            FROM {rules.voices(verdicts.entries_on(db, None, files))}
            GROUP BY {rules.PAIR} HAVING bool_and(channel = 'answer' AND answer = 'yes')""")
        images = verdicts.photographs.beside(db, verdicts.catalogue.images(db))
        rows = db.rows(
            f"SELECT image, list(word) FROM {images} JOIN {pairs} USING (photograph) GROUP BY image"
        )
    return {image: list(map(index.vocabulary.spelling, words)) for image, words in rows}
