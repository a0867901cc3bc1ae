"""Random histories, against an oracle of plain dicts."""

import random
import shutil
from collections import defaultdict
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

import pytest

from cmlmi_spark import Curator
from cmlmi_spark.jobs.answering import give, undo
from cmlmi_spark.jobs.correcting import correct
from cmlmi_spark.jobs.renaming import rename_word, undo_rename
from cmlmi_spark.jobs.teaching import teach_words
from cmlmi_spark.jobs.training import import_labels, train
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.garbage import collect_garbage
from cmlmi_spark.upkeep.verification import verify
from cmlmi_spark.verdicts.log import Log, person
from cmlmi_spark.verdicts.recording import Answer, note_rollback
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import readable
from cmlmi_spark.workspace.restoring import roll_back
from cmlmi_spark.workspace.versions import Workspace
from tests.index.library import FEATURES

N_HISTORIES, N_STEPS, N_PHOTOS = 20, 30, 10
LABELLED, TAUGHT = ["sky", "snow", "tiger"], ["heron", "egret"]
MERGES = {"heron": "snow", "egret": "sky"}
LOGIN = person(None)


class Killed(BaseException):
    pass


class Said(NamedTuple):
    time: int
    answer: str | None
    who: str


class Oracle:
    """Each channel maps (photo, word) to what it last said. Words go by their first names."""

    def __init__(self):
        self.clock, self.answers, self.merged_at = count(), {}, {}
        self.versioned = {"train": {}, "reindex": {}, "renames": []}
        self.by_version = {}

    def kept(self, word):
        return MERGES[word] if (word, None) in self.versioned["renames"] else word

    def name(self, word):
        return dict(self.versioned["renames"]).get(self.kept(word)) or self.kept(word)

    def standing(self):
        channels = self.versioned["train"], self.versioned["reindex"], self.answers
        latest = dict(sorted((it for one in channels for it in one.items()), key=lambda it: it[1]))
        sides = defaultdict(list)
        for (photo, word), said in latest.items():
            sides[photo, self.kept(word)].append(said)

        def weight(word, said):
            if said.time > self.merged_at.get(word, -1):
                return 3, said.time
            return [None, "no", "yes"].index(said.answer), said.time

        chosen = {pair: max(it, key=partial(weight, pair[1])) for pair, it in sides.items()}
        return {pair: it[1:] for pair, it in chosen.items() if it.answer}

    def answer(self, said, who):
        self.answers |= {pair: Said(next(self.clock), it, who) for pair, it in said.items()}

    def correct(self, said):
        standing = {pair: it[0] for pair, it in self.standing().items()}
        for pair, answer in said.items():
            if standing.get(pair) != answer:
                self.versioned["reindex"][pair] = Said(next(self.clock), answer, LOGIN)

    def train(self, said):
        trained, corrected = self.versioned["train"], self.versioned["reindex"]
        named = {photo for photo, _ in said}
        for pair in [it for it in trained if it[0] in named and it not in said]:
            if trained.pop(pair)[1] == corrected.get(pair, (0, None))[1]:
                del corrected[pair]
        for pair, answer in said.items():
            if trained.get(pair, (0, None))[1] != answer:
                trained[pair] = Said(next(self.clock), answer, LOGIN)

    def rename(self, word, name):
        """With no name, it is merged."""
        self.versioned["renames"].append((word, name))
        if name is None:
            self.merged_at[MERGES[word]] = next(self.clock)

    def undo_rename(self, word):
        renames = self.versioned["renames"]
        renames.remove([it for it in renames if self.kept(it[0]) == word][-1])


class History:
    """A file's name starts with the number of its photograph."""

    def __init__(self, library, seed, monkeypatch):
        self.library, self.workspace, self.monkeypatch = library, library.workspace, monkeypatch
        self.random, self.oracle, self.fresh = random.Random(seed), Oracle(), count(100)
        training = {"model": "cascade", "folds": 2}
        index = library.settings.index.model_dump()
        library.settings = load_settings(
            None, {"features": FEATURES, "training": training, "index": index}
        )
        self.deleted, self.may_change = {}, False
        library.fill(N_PHOTOS).extract()

    def step(self):
        kinds = ["teach", "answer", "answer", "withdraw", "overrule_and_undo", "train", "retrain"]
        kinds += ["import_labels", "refit", "reindex", "reindex_labels", "change", "change"]
        kinds += ["rename", "merge", "merge", "undo_rename", "roll_back", "gc", "restore"]
        act = getattr(self, self.random.choice(kinds))
        mishaps = [None] if act == self.restore else [None, "kill", "second writer", "copy"]
        mishap = self.random.choice(mishaps)
        print(act.__name__, mishap)
        with suppress(Killed), self.interrupted(mishap, self.random.choice([0, 1, 2, 4, 8, 30])):
            act()

    @contextmanager
    def interrupted(self, mishap, after):
        """Before a write or deletion, the process dies, another teaches, or a copy begins."""
        steps, listed, acknowledged = count(), [], self.history(self.workspace)

        def guarded(method):
            def call(folder, name, *arguments):
                if mishap and not name.startswith("running") and (step := next(steps)) >= after:
                    if mishap == "kill":
                        raise Killed
                    if step == after and mishap == "copy":
                        listed.extend(self.library.stored_files())
                    elif step == after:
                        self.teach("stork")
                return method(folder, name, *arguments)

            return call

        if mishap == "second writer" and self.workspace.current().index is None:
            mishap = None
        with self.monkeypatch.context() as patch:
            for name in ("writing", "delete"):
                patch.setattr(Folder, name, guarded(getattr(Folder, name)))
            self.mishap = mishap
            yield
        if listed:
            assert self.history(self.copy_of(listed)) >= acknowledged

    def copy_of(self, listed):
        """As rsync makes it: the files that it listed earlier, unless they have vanished."""
        copy = self.library.folder / f"copy-{next(self.fresh)}"
        for name in (it for it in listed if "verdicts/" in it):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(self.library.location / name, copy / name)
        assert not verify(Workspace.at(copy)).damage
        return Workspace.at(copy)

    @staticmethod
    def history(workspace):
        rows = Log(workspace.folder).answers.read(columns=["image", "word", "answer", "who"])
        return {tuple(it.values()) for it in rows.to_pylist()}

    @contextmanager
    def answering(self, said, who=LOGIN):
        """Answers must stand once acknowledged, and may if the process died before that."""
        journal = Log(self.workspace.folder).answers
        before = set(journal.read()["batch"].to_pylist())
        try:
            yield
        except Killed:
            if set(journal.read()["batch"].to_pylist()) == before:
                raise
        self.oracle.answer(said, who)

    @contextmanager
    def publishing(self, action, apply):
        """Counts if its version was published, whatever happened next."""
        number = self.workspace.current().number
        try:
            yield
        finally:
            for version in self.workspace.history():
                if version.number > number:
                    if version.action == action:
                        apply(version)
                    self.oracle.by_version[version.number] = deepcopy(self.oracle.versioned)

    def names(self, count):
        catalogue = Verdicts.of(self.workspace, self.workspace.current()).catalogue
        files = readable(catalogue.read())["image"].to_pylist()
        return self.random.sample(files, min(count, len(files)))

    def table(self, names, words):
        pairs = [
            (it, self.oracle.kept(word)) for it in names for word in self.random.sample(words, 2)
        ]
        said = {pair: self.random.choice(["yes", "no"]) for pair in pairs}
        rows = [(name, self.oracle.name(word), it) for (name, word), it in said.items()]
        path = self.library.folder / f"{next(self.fresh)}.csv"
        path.write_text("\n".join(map(",".join, [("image", "word", "answer"), *rows])))
        return str(path), {(name[:2], word): it for (name, word), it in said.items()}

    def label_file(self):
        rows = [{"image": it, "tags": self.random.sample(LABELLED, 2)} for it in self.names(7)]
        for row in rows[::3]:
            row["rejected"] = [row["tags"].pop()]
        said = {
            (row["image"][:2], word): answer
            for row in rows
            for column, answer in (("tags", "yes"), ("rejected", "no"))
            for word in row.get(column, [])
        }
        return self.library.label_file(rows), said

    def teach(self, word=None):
        word, (name,) = word or self.random.choice(LABELLED + TAUGHT), self.names(1)
        with self.answering({(name[:2], self.oracle.kept(word)): "yes"}):
            Curator(self.library.location).teach(self.oracle.name(word), [name])

    def answer(self, withdraw=False):
        path, said = self.table(self.names(4), LABELLED + TAUGHT)
        who = self.random.choice(["Ann", "Bo"])
        with self.answering(dict.fromkeys(said) if withdraw else said, who):
            correct(self.workspace, path, self.library.settings.labels, who, withdraw)

    def overrule_and_undo(self):
        if self.mishap in (None, "copy"):
            verdicts = Verdicts.of(self.workspace, self.workspace.current())
            rows = verdicts.standing().to_pylist()[::3]
            answers = [
                Answer(it["image"], it["content"], it["word"], it["answer"] == "no") for it in rows
            ]
            batch = give(verdicts, answers, "gallery", "Cy").batch
            self.reindex()
            assert len(undo(self.workspace, batch, "gallery", "Cy")) == len(answers)

    def rename(self):
        word, name = self.random.choice(LABELLED), f"name {next(self.fresh)}"
        self.renaming(partial(self.oracle.rename, word, name), rename_word, word, name)

    def merge(self):
        if (word := self.random.choice(TAUGHT)) == self.oracle.kept(word):
            self.renaming(
                partial(self.oracle.rename, word, None), rename_word, word, MERGES[word], True
            )

    def undo_rename(self):
        if renames := self.oracle.versioned["renames"]:
            word = self.oracle.kept(self.random.choice(renames)[0])
            self.renaming(partial(self.oracle.undo_rename, word), undo_rename, word)

    def renaming(self, apply, act, *words):
        known = {word for _, word in self.oracle.standing()} >= {self.oracle.kept(words[0])}
        if known and self.mishap != "second writer":  # It would make the rename start again.
            with self.publishing("rename", lambda _: apply()):
                act(self.workspace, *words)

    def restore(self):
        """Nothing but `verdicts/` is left."""
        self.reindex()
        for path in self.library.location.iterdir():
            if path.name != "verdicts":
                shutil.rmtree(path)
        self.library.extract()
        self.retrain()
        self.reindex()

    def withdraw(self):
        self.answer(withdraw=True)

    def train(self):
        path, said = self.label_file()
        with self.publishing("train", lambda _: self.oracle.train(said)):
            train(self.library.spark, self.workspace, path, self.library.settings)

    def retrain(self):
        train(self.library.spark, self.workspace, None, self.library.settings)

    def import_labels(self):
        path, said = self.label_file()
        with self.publishing("import", lambda _: self.oracle.train(said)):
            import_labels(self.workspace, path, self.library.settings)

    def refit(self):
        teach_words(Runner(), self.workspace)

    def reindex(self, rows=None):
        self.library.reindex(rows, allow_deletions=True)
        self.may_change = True

    def reindex_labels(self):
        name, word = self.random.choice(self.library.names()), self.random.choice(LABELLED)
        column, answer = self.random.choice([("tags", "yes"), ("rejected", "no")])
        with self.publishing("reindex", lambda _: self.oracle.correct({(name[:2], word): answer})):
            self.reindex([{"image": name, column: [word]}])

    def change(self):
        """Once between reindexes, since a file that is both renamed and edited counts as new."""
        library, names = self.library, self.random.sample(self.library.names(), 3)
        if self.may_change:
            library.rename(names[0], f"{names[0][:2]}-{next(self.fresh)}.png")
            library.put(names[1], next(self.fresh))
            returning, self.deleted = (
                self.deleted,
                {names[2]: (library.images / names[2]).read_bytes()},
            )
            library.delete(names[2])
            for name, data in returning.items():
                library.put(f"{name[:2]}-{next(self.fresh)}.png", data)
        self.may_change = False

    def roll_back(self):
        def restore(version):
            self.oracle.versioned = deepcopy(self.oracle.by_version[version.summary["restored"]])
            self.may_change = False

        before = self.workspace.current()
        targets = [it.number for it in self.workspace.history() if it.index]
        if self.mishap != "second writer":
            with self.publishing("rollback", restore):
                after = roll_back(self.workspace, self.random.choice(targets))
                note_rollback(self.workspace, before, after)

    def gc(self):
        if self.mishap != "second writer":  # Teaching would wait for gc, in this same thread.
            collect_garbage(self.workspace, self.random.choice([1, 3]), 0, dry_run=False)

    def check(self):
        version, standing = self.workspace.current(), self.oracle.standing()
        expected = {(photo, self.oracle.name(word)): it for (photo, word), it in standing.items()}
        for number in self.workspace.numbers():
            self.oracle.by_version.setdefault(number, deepcopy(self.oracle.versioned))
        rows = Verdicts.of(self.workspace, version).standing().to_pylist()
        assert {(it["image"][:2], it["word"]): (it["answer"], it["who"]) for it in rows} == expected
        if version.heard["imports"] == version.imports + version.corrections:
            for name, image in self.library.indexed().items():
                shown = dict.fromkeys(image.tags, "yes") | dict.fromkeys(image.rejected, "no")
                assert shown == {
                    w: it[0] for (photo, w), it in expected.items() if photo == name[:2]
                }

    def snapshot(self):
        index = self.library.index
        found = {
            (word, hit.image): hit.score
            for word in index.vocabulary.words
            for hit in index.search(word, None).hits
        }
        people = {
            it.image: (set(it.tags), set(it.rejected)) for it in self.library.indexed().values()
        }
        return pytest.approx(found, abs=1e-4), found, people

    def assert_equals_a_rebuild(self, *removed):
        (scores, _, people), current = self.snapshot(), self.workspace.current()
        taught = self.taught_words()
        self.workspace.commit(replace(current, index=None), current.number + 1, "drop", {})
        for place in removed:
            shutil.rmtree(self.library.location / place, ignore_errors=True)
        if "heads" in removed:
            teach_words(Runner(), self.workspace, taught)
        self.reindex()
        assert self.snapshot()[1:] == (scores, people)

    def taught_words(self):
        known = self.library.index.vocabulary
        return [known.words[number] for number in known.heads]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(N_HISTORIES))
def test_no_answer_is_lost_and_the_index_equals_a_rebuild(library, seed, monkeypatch):
    monkeypatch.setattr("cmlmi_spark.verdicts.log.MOST_IMPORTS_IN_A_VERSION", 3)
    history = History(library, seed, monkeypatch)
    history.train()
    history.reindex()
    history.check()
    for _ in range(N_STEPS):
        history.step()
        history.check()
    history.reindex()
    history.refit()
    history.check()
    history.assert_equals_a_rebuild("index")
    teach_words(Runner(), library.workspace, history.taught_words())
    history.assert_equals_a_rebuild("index", "heads")
