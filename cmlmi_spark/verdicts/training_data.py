"""What training takes from the log: rows for the words that are learned together, and lessons."""

import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.labels.table import EDGES, LABELS
from cmlmi_spark.models.heads.lesson import MOST_ANSWERS, Lesson
from cmlmi_spark.numerics.seeds import digest as digest_of
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.digests import NO_VERDICTS, digests_of, summed
from cmlmi_spark.verdicts.draws import held_out
from cmlmi_spark.verdicts.label_entries import entries_of_labels
from cmlmi_spark.verdicts.log import NO, ROW, TRAIN, YES
from cmlmi_spark.verdicts.names import text_pairs
from cmlmi_spark.verdicts.rules import PAIR, last
from cmlmi_spark.verdicts.standing import Verdicts, words_in
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import read_table, strings
from cmlmi_spark.workspace.versions import Version, Workspace

BACKLOG_SAMPLE = 2048
NEVER = 2**63 - 1
IS_LISTED = "(answer = 'yes' AND (channel = 'train' OR complete IS TRUE))"
"""A tag in a label row, and so not the answer to a chosen question."""
VOICE = "image, content, word, answer, complete, boxes, stamp, batch, place, channel, turn"
CONTENT, TEXT = (pa.field(it, pa.string()) for it in ("content", "text"))


def changed_words(
    workspace: Workspace,
    version: Version,
    model: str | None = None,
    said: Sequence[str] | None = None,
) -> list[str]:
    """The words whose verdicts are not those that the model, by default the version's, learned.

    New words count, but not those that a training saw and left out, nor those with no example.
    With `said`, only the words on which a verdict on one of those bears.
    """
    folder = workspace.folder.child(model) if model else workspace.model_folder(version)
    verdicts = Verdicts.of(workspace, version, model)
    facts = folder.read_json("model.json")
    features = FeatureSettings.model_validate(facts["features"])
    text_columns = facts.get("training", {}).get("text_columns", ())
    rows = {verdicts.term(it["word"]): it for it in read_table(folder, "words.parquet").to_pylist()}
    if said is not None:
        said = [*said, *relatives(verdicts, said, [it["word"] for it in rows.values()])]
    evidence = TrainingData(verdicts, features, said, text_columns)
    learned = {}
    terms = rows.keys() | evidence.counts.keys()
    terms &= terms if said is None else set(map(verdicts.term, said))
    if version.labels and not all(rows.get(it, {}).get("verdicts") for it in terms):
        labels = read_table(workspace.folder, version.labels)
        entries = entries_of_labels(labels.filter(pc.equal(labels["split"], "train")), TRAIN, None)
        learned = digests_of(evidence.db, rules.words(verdicts.identified(evidence.db, entries)))
    answered = set(evidence.answers["term"].unique().to_pylist())

    def is_changed(term: str) -> bool:
        row = rows.get(term, {})
        known = row.get("verdicts") or learned.get(term, NO_VERDICTS)
        is_wanted = row or term in answered or term not in learned
        return bool(is_wanted) and evidence.digests.get(term, NO_VERDICTS) != known

    changed = filter(is_changed, terms)
    return sorted(rows[it]["word"] if it in rows else evidence.spellings[it] for it in changed)


def relatives(verdicts: Verdicts, words: Iterable[str], among: Iterable[str]) -> list[str]:
    """Those of `among` that lie above or below one of `words`, or are values of the same field."""
    thesaurus = verdicts.thesaurus
    own = set(map(thesaurus.word, words))
    among = list(map(thesaurus.word, among))
    above = set(thesaurus.with_broader(own)) if thesaurus.file else set()
    related = [it for it in among if it in above or own & {*thesaurus.above(it)}]
    return related + verdicts.fields.alongside(own, among)


def basis_images(verdicts: Verdicts, features: FeatureSettings) -> tuple[list[str], int]:
    """The sample that a basis is made of, and how many contents it was taken from.

    Those are the collection's that have features, and are no test images.
    """
    from cmlmi_spark.models.heads.new_basis import SAMPLE

    with Database() as db:
        tests = db.arrow(pa.table({"content": verdicts.test_contents()}))
        images = verdicts.catalogue.images(db)
        files = f"(SELECT content FROM {images} ANTI JOIN {tests} USING (content))"
        held = feature_store(verdicts.workspace.folder, features).located(db, files)
        sample, count = db.rows(f"SELECT min(content, {SAMPLE}), count(*) FROM {held}")[0]
    return sample or [], count


class TrainingData:
    """The standing verdicts that a model may learn from, of some words or of all.

    Its private properties are relations in `db`, which lasts as long as it does, or until `close`.
    """

    def __init__(
        self,
        verdicts: Verdicts,
        features: FeatureSettings,
        words: Sequence[str] | None = None,
        text_columns: Sequence[str] = (),
    ) -> None:
        self._records = Records.open(verdicts.workspace.folder, verdicts.version.records)
        self._text_columns = text_columns
        self.verdicts, self._features, self.db = verdicts, features, Database()
        db, thesaurus, checks = self.db, verdicts.thesaurus, held_out(verdicts)
        self._close = weakref.finalize(self, db.__exit__)
        self._close.atexit = False
        entries = verdicts.entries(db, verdicts.about(None if thesaurus.file else words))
        self._all = entries if words is None or thesaurus.file else None
        if words is not None and (fields := set(map(verdicts.field, words)) - {None}):
            words = [*words, *(it for it in words_in(db, entries) if verdicts.field(it) in fields)]
        if words is not None and thesaurus.file:
            # Those below a word speak for it, and those above any of them against it.
            sought, used = set(map(thesaurus.word, words)), words_in(db, entries)
            below = (it for it in used if not sought.isdisjoint(thesaurus.above(it)))
            words = thesaurus.with_broader([*words, *below])
        checked = db.arrow(checks.select(["photograph", "term"]))
        self._entries = f"""(
            SELECT {PAIR}, {VOICE} FROM {verdicts.among(db, entries, words, None)}
            ANTI JOIN (SELECT *, 'answer' AS channel FROM {checked}) USING ({PAIR}, channel))"""
        self.heard: int = db.value(f"SELECT coalesce(max(stamp), 0) FROM {self._entries}")
        """The stamp of its latest entry."""

    @cached_property
    def _rows(self) -> str:
        entries = self._all or self.verdicts.entries(self.db, {"key": [ROW]})
        rows = self.db.keep(f"""
            SELECT photograph, image, content, word, split, complete, "group", id, stamp, place,
                channel, turn
            FROM {rules.label_rows(entries)}""")
        return self.verdicts.in_place(self.db, rows)

    @cached_property
    def _complete(self) -> str:
        """The contents with a complete training row, and the `stamp` of the latest."""
        return self.db.keep(f"""
            SELECT content, max(stamp) AS stamp FROM {self._rows}
            WHERE present AND complete AND split = 'train' GROUP BY content""")

    @cached_property
    def _denying(self) -> str:
        """Those of `_complete` that deny plain words: a row with only fields' values does not."""
        db, verdicts = self.db, self.verdicts
        if not verdicts.fields:
            return self._complete
        tags = db.keep(f"FROM {rules.voices(verdicts.entries_on(db))} WHERE {IS_LISTED}")
        plain = f"(FROM {tags} ANTI JOIN {verdicts.values(db, tags)} USING (word))"
        return db.keep(
            f"FROM {self._complete} SEMI JOIN {verdicts.in_place(db, plain)} USING (content)"
        )

    @cached_property
    def _has_tags(self) -> bool:
        """If not, the reading of every label row can be spared."""
        return bool(self.db.rows(f"FROM {self._entries} WHERE {IS_LISTED} LIMIT 1"))

    @cached_property
    def _voices(self) -> str:
        """Without test images, and without the rows that the training labels no longer have."""
        voices, tests = self._current(self._entries), self._contents(self.test_contents)
        if not self._has_tags:
            return self.db.keep(f"FROM {voices} ANTI JOIN {tests} USING (content)")
        # A label row may train on a copy of a test image, and is warned of that.
        return self.db.keep(f"""
            FROM {self._outside_tests(voices)}
            WHERE channel = 'train' OR content NOT IN (FROM {tests})""")

    @cached_property
    def _usable(self) -> str:
        """The voices on images that are in the collection, and answers on others with features."""
        voices = self.verdicts.in_place(self.db, self._voices)
        absent = self.db.table(
            f"SELECT DISTINCT content FROM {voices} WHERE NOT present AND channel = 'answer'"
        )
        stored = self._contents(self._with_features(absent["content"]))
        return f"""(
            FROM {voices} WHERE present OR (channel = 'answer' AND content IN (FROM {stored})))"""

    @cached_property
    def test_contents(self) -> pa.Array:
        return self.verdicts.test_contents()

    @cached_property
    def answers(self) -> pa.Table:
        """The `image`, `content` and `term` of those among the verdicts."""
        return self.db.table(f"""
            SELECT image, content, term FROM {self._voices}
            WHERE channel = 'answer' ORDER BY turn""")

    @cached_property
    def digests(self) -> dict[str, str]:
        """By term, with the answers that bear on it, and the texts of its answered images.

        No move or deletion of a file changes one.
        """
        digests = digests_of(self.db, self._voices)
        if texts := self._text_columns and self.texts(self.answers["content"].to_pylist()):
            for term, content in {(it["term"], it["content"]) for it in self.answers.to_pylist()}:
                if content in texts:
                    own = f"{digest_of(content + texts[content]):016x}"
                    digests[term] = summed(digests.get(term, NO_VERDICTS), own)
        for answer in (YES, NO) if self.verdicts.thesaurus.file else ():
            answers = f"(FROM {self._voices} WHERE channel = 'answer' AND answer = '{answer}')"
            for term, digest in digests_of(self.db, answers).items():
                above = self.verdicts.terms_above(self.spellings[term])
                for other in above if answer == YES else self._below.get(term, ()):
                    digests[other] = summed(digests.get(other, NO_VERDICTS), digest)
        # A field's values share one probability, so they change, and are learned, together.
        for name in (fields := self.verdicts.fields).names:
            terms = [it for it in self.spellings if fields.of(it) == name]
            together = digest_of("".join(sorted(filter(None, map(digests.get, terms)))))
            digests |= dict.fromkeys(terms, f"{together:016x}")
        return digests

    @cached_property
    def counts(self) -> dict[str, int]:
        """By term, how many images have each word, if any has."""
        tags = f"(SELECT DISTINCT {PAIR} FROM {self._usable} WHERE answer = 'yes')"
        return dict(self.db.rows(f"SELECT term, count(*) FROM {tags} GROUP BY term"))

    @cached_property
    def spellings(self) -> dict[str, str]:
        """By term, as it was first written."""
        firsts = self.db.rows(
            f"SELECT term, arg_min(word, turn) FROM {self._entries} GROUP BY term"
        )
        kept = {self.verdicts.term(it): it for it in (self.verdicts.synonyms or {}).values()}
        return {term: self.verdicts.name(kept.get(term, word)) for term, word in firsts}

    @cached_property
    def introductions(self) -> dict[str, int]:
        """By term, the stamp of the first label row that gave it. Earlier rows could not have."""
        if not self._has_tags:
            return {}
        tags = f"{self._outside_tests(self._entries)} WHERE {IS_LISTED}"
        return dict(self.db.rows(f"SELECT term, min(stamp) FROM {tags} GROUP BY term"))

    @cached_property
    def n_complete_rows(self) -> int:
        return self.db.count(f"{self._rows} WHERE present AND complete AND split = 'train'")

    def joint_terms(self) -> set[str]:
        """The words that most complete rows could have given, so that silence means no."""
        if self.n_complete_rows < 2:
            return set()
        middle = self.db.value(f"""
            SELECT stamp FROM {self._rows} WHERE present AND complete AND split = 'train'
            ORDER BY stamp OFFSET {self.n_complete_rows // 2} LIMIT 1""")
        tagged = self.db.rows(f"""
            SELECT DISTINCT term FROM {self._usable} SEMI JOIN {self._complete} USING (content)
            WHERE answer = 'yes'""")
        # Of a field's value, it is the other values that say no.
        return {
            term
            for (term,) in tagged
            if self.introductions.get(term, np.inf) <= middle or self.verdicts.fields.of(term)
        }

    @cached_property
    def unlearned_words(self) -> list[str]:
        """Those with verdicts outside the complete rows, which a joint model does not learn."""
        outside = f"{self._usable} ANTI JOIN {self._complete} USING (content)"
        return words_in(self.db, outside)

    def close(self) -> None:
        """Frees its memory for the fitting. What a training asks for afterwards is kept."""
        _ = self.digests, self.spellings, self.unlearned_words
        self._close()
        pa.default_memory_pool().release_unused()

    def backlog(self) -> list[str]:
        """A sample of the contents that have no complete row."""
        sample = self.db.table(f"""
            SELECT DISTINCT content FROM {self.verdicts.catalogue.images(self.db)}
            ANTI JOIN {self._complete} USING (content) ORDER BY content LIMIT {BACKLOG_SAMPLE}""")
        return self._with_features(sample["content"]).to_pylist()

    def texts(self, contents: Collection[str]) -> dict[str, str]:
        """Of those that have any."""
        return self._records.texts_by_content(contents, self._text_columns)

    def labels(self, spellings: dict[str, str], left_out: Collection[str] = ()) -> pa.Table:
        """LABELS rows with their `content` and `text`. Test rows are as their file has them."""
        db, rows = self.db, f"(FROM {self._rows} WHERE present)"
        written = f"""(
            FROM {self._entries} SEMI JOIN (FROM {rows} WHERE split = 'test') USING (photograph)
            WHERE channel = 'train' OR complete)"""
        of_tests = self.verdicts.in_place(db, db.keep(f"FROM {self._current(written)}"))
        names = self.spellings | spellings
        wanted = text_pairs(
            db, (it for it in names.items() if it[0] not in left_out), "term", "name"
        )
        voices = f"""(
            FROM {self._usable} JOIN {wanted} USING (term) UNION ALL
            FROM {of_tests} JOIN {text_pairs(db, names.items(), "term", "name")} USING (term))"""
        words = rules.as_lists(
            db, last(voices), "name", tags="answer = 'yes'", rejected="answer = 'no'"
        )
        box = ", ".join(f'"{it}" := box."{it}"' for it in EDGES)
        drawn = f"[struct_pack(word := name, {box}) FOR box IN boxes]"
        boxes = rules.as_lists(
            db, last(f"(FROM {voices} WHERE len(boxes) > 0)"), drawn, boxes="true"
        )
        unnamed = last(f"(FROM {voices} ANTI JOIN {rows} USING (photograph))", "photograph", "turn")
        records = db.keep(f"""
            SELECT image, id AS own_id, text FROM {self._records.texts(db, self._text_columns)}
            SEMI JOIN (SELECT image FROM {rows} UNION ALL SELECT image FROM {self._usable})
            USING (image)""")
        # The images of one id show one product, which no fold may part.
        key = "coalesce(own_id, id)"
        products = db.keep(f"""
            SELECT {key} AS product FROM {rows} LEFT JOIN {records} USING (image)
            WHERE product IS NOT NULL GROUP BY product HAVING count(*) > 1""")
        query = f"""
            SELECT image, coalesce(COLUMNS(['tags', 'rejected']), []), split, complete,
                coalesce("group", 'id ' || product) AS "group", id,
                coalesce(flatten(boxes), []) AS boxes, content, coalesce(text, '') AS text
            FROM (
                FROM {rows} UNION ALL BY NAME
                SELECT photograph, image, content, turn, 'train' AS split, false AS complete
                FROM {unnamed})
            LEFT JOIN {words} USING (photograph) LEFT JOIN {boxes} USING (photograph)
            LEFT JOIN {records} USING (image) LEFT JOIN {products} ON product = {key}
            ORDER BY place, channel = 'train', turn"""
        return db.table(query).cast(LABELS.append(CONTENT).append(TEXT))

    def has_complete_row(self, contents: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.is_in(contents, self.db.table(f"SELECT content FROM {self._complete}")["content"])

    def lessons(self, words: Sequence[str], sample: Sequence[str], heard: int) -> list[Lesson]:
        """`sample` is the basis's, and `heard` the joint model's."""
        db, terms = self.db, list(map(self.verdicts.term, words))
        voices = self._bearing_on(words, heard)
        # Copies are one example, of which the latest verdict counts.
        latest = f"""(
            SELECT *, bool_or({IS_LISTED}) OVER (PARTITION BY target, content) AS is_listed
            FROM {voices})"""
        latest = last(latest, "target, content", "rank DESC, turn DESC")
        # With no tag among the verdicts, no row has denied a word.
        has_rows = not all(map(self.verdicts.fields.of, self.introductions))
        rows = self._denying if has_rows else "(SELECT '' AS content, 0 AS stamp LIMIT 0)"
        said = _by_first(
            db.rows(f"""
            SELECT target, content, answer, is_listed, coalesce(labelled, -1),
                {self._is_unlearned(heard)}
            FROM {latest} LEFT JOIN (SELECT content, stamp AS labelled FROM {rows}) USING (content)
            ORDER BY target, content""")
        )
        with_boxes = last(f"(FROM {voices} WHERE len(boxes) > 0)", f"target, {PAIR}")
        drawn = _by_first(
            db.rows(f"""
            SELECT target, content, flatten(list(boxes ORDER BY rank, turn)) FROM {with_boxes}
            GROUP BY target, content ORDER BY target, content""")
        )
        stamps = np.sort(db.table(f"SELECT stamp FROM {rows}")["stamp"].to_numpy())
        in_sample = f"{rows} SEMI JOIN {self._contents(strings(sample))} USING (content)"
        labelled = dict(db.rows(f"SELECT content, stamp FROM {in_sample}"))
        tests = set(sample).intersection(self.test_contents.to_pylist())

        def lesson(word: str, term: str) -> Lesson:
            # A row could have given the word if it was written since one of its family was first.
            since = min(self.introductions.get(it, NEVER) for it in self._family(word))
            since = NEVER if self.verdicts.field(word) else since
            judged = {content: stamp >= since for content, _, _, stamp, _ in said[term]}
            yes = {it[0]: it[2] and judged[it[0]] for it in said[term] if it[1] == YES}
            n_knowing = len(stamps) - int(np.searchsorted(stamps, since))
            return Lesson(
                word,
                yes=sorted(yes, key=lambda it: not yes[it]),
                no=[it[0] for it in said[term] if it[1] == NO],
                denied=[it for it in sample if labelled.get(it, -1) >= since and it not in judged],
                tests=tests - judged.keys(),
                n_complete_yes=sum(yes.values()),
                n_denied=n_knowing - sum(judged.values()),
                drawn={
                    content: np.array([itemgetter(*EDGES)(it) for it in boxes], np.float32)
                    for content, boxes in drawn[term]
                    if content in yes
                },
                unlearned={it[0] for it in said[term] if it[4]},
                digest=self.digests.get(term, NO_VERDICTS),
            )

        return list(map(lesson, words, terms))

    def can_learn(self, word: str) -> bool:
        return self.has_example(word) or "siglip" in self._features.extractors

    def has_example(self, word: str) -> bool:
        return any(term in self.counts for term in self._family(word))

    def _family(self, word: str) -> list[str]:
        """Its term, and those of the words below it."""
        term = self.verdicts.term(word)
        return [term, *self._below.get(term, ())]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        below = defaultdict(list)
        for term, word in self.spellings.items():
            for above in self.verdicts.terms_above(word):
                below[above].append(term)
        return below

    def _bearing_on(self, words: Sequence[str], heard: int) -> str:
        """For each word's term as the `target`, in rising `rank`: a yes to another value of its
        field, as a no; a yes to a word below it; its own verdicts; and a no to a word above it.
        """
        db, named = self.db, self.spellings | {self.verdicts.term(it): it for it in words}
        pairs = ((term, up) for term, it in named.items() for up in self.verdicts.terms_above(it))
        tree = text_pairs(db, pairs, "low", "high")
        targets = db.arrow(pa.table({"target": strings(list(map(self.verdicts.term, words)))}))
        of_fields = ((it, name) for it in named if (name := self.verdicts.fields.of(it)))
        values = text_pairs(db, of_fields, "term", "field")
        # Every value would meet every image, so only as many are taken as a lesson can use.
        chosen = f"""(
            FROM {self._usable} JOIN {values} USING (term) WHERE answer = 'yes'
            QUALIFY {MOST_ANSWERS} >= row_number() OVER (
                PARTITION BY field, {self._is_unlearned(heard)} ORDER BY content))"""
        rivals = f"""UNION ALL
            SELECT rival.term, -1, voice.* EXCLUDE (field) REPLACE ('no' AS answer, NULL AS boxes)
            FROM {chosen} voice JOIN {values} rival USING (field) WHERE rival.term <> voice.term"""
        return db.keep(f"""
            WITH refusals AS (
                SELECT low AS target, 2 AS rank, voice.* FROM {self._usable} voice
                JOIN {tree} ON term = high WHERE answer = 'no')
            FROM (
                SELECT high AS target, 0 AS rank, voice.* FROM {self._usable} voice
                ANTI JOIN (SELECT photograph, target AS term FROM refusals) USING ({PAIR})
                JOIN {tree} ON term = low WHERE answer = 'yes'
                UNION ALL SELECT term, 1, * FROM {self._usable}
                UNION ALL FROM refusals {rivals if self.verdicts.fields else ""}
            ) SEMI JOIN {targets} USING (target)""")

    def _is_unlearned(self, heard: int) -> str:
        """A joint model learns what was said of the complete rows by the stamp `heard`, no more."""
        if not self.db.rows(f"FROM {self._usable} WHERE stamp <= {heard} LIMIT 1"):
            return "true"
        return f"(stamp > {heard} OR content NOT IN (SELECT content FROM {self._complete}))"

    def _current(self, entries: str) -> str:
        """Their voices, without those of rows that the training labels no longer have."""
        voices = rules.voices(entries)
        if not self.db.rows(f"FROM {entries} WHERE channel = 'train' LIMIT 1"):
            return voices
        named = f"(SELECT photograph FROM {self._rows} WHERE channel = 'train')"
        return f"(FROM {voices} WHERE channel <> 'train' OR photograph IN {named})"

    def _outside_tests(self, entries: str) -> str:
        tests = f"(FROM {self._rows} WHERE split = 'test')"
        return f"(FROM {entries} ANTI JOIN {tests} USING (photograph))"

    def _contents(self, contents: pa.Array | pa.ChunkedArray) -> str:
        return self.db.arrow(pa.table({"content": contents}))

    def _with_features(self, contents: pa.ChunkedArray) -> pa.ChunkedArray:
        if not len(contents):
            return contents
        store = feature_store(self.verdicts.workspace.folder, self._features)
        return contents.filter(store.holds(contents.to_pylist()))


def _by_first(rows: list[tuple]) -> dict[str, list[tuple]]:
    """Sorted rows by their first value, and without it."""
    groups = groupby(rows, itemgetter(0))
    return defaultdict(list, {first: [row[1:] for row in own] for first, own in groups})
