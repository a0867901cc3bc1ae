"""Finds the damaged files among those that a version needs, and says what mends each."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.needed_files import (
    Role,
    Store,
    contents_of,
    layers_of,
    model_folders,
    named_by,
    named_in,
    stores_of,
    without_features,
)
from cmlmi_spark.verdicts.checking import LOST, check_log
from cmlmi_spark.workspace.feature_locations import Stock
from cmlmi_spark.workspace.file_checks import Fingerprint, damage_among, files_in
from cmlmi_spark.workspace.formats import older_formats
from cmlmi_spark.workspace.restoring import index_lags
from cmlmi_spark.workspace.shard_lists import list_name
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace, commit_name

REPORTS = ("audit.parquet", "evaluation.json")
"""A model's files that tagging does without."""

REPAIR = "run 'cmlmi verify --repair'"
RETRAIN = (
    "it cannot be rebuilt: restore it from a backup, or run 'cmlmi train' and then 'cmlmi reindex'"
)
REMEDIES = {
    Role.COMMIT: (
        "it cannot be rebuilt: restore it from a backup, or run 'cmlmi verify --repair' to go on "
        "without that version"
    ),
    Role.VERDICTS: LOST,
    Role.THESAURUS: "it cannot be rebuilt: give its source to 'cmlmi thesaurus' again",
    Role.RECORDS: (
        "it cannot be rebuilt: restore it from a backup, or run 'cmlmi verify --repair' and give "
        "the records again"
    ),
    Role.MODEL: RETRAIN,
    Role.LABELS: RETRAIN,
    Role.CANDIDATE: "it cannot be rebuilt: restore it from a backup, or run 'cmlmi train' again",
    Role.FORMER: "it cannot be rebuilt: run 'cmlmi reindex', after which it is not needed",
}

Step = Literal["training", "promotion", "reindex", "search"]


class Damage(NamedTuple):
    name: str
    """Relative to the workspace."""
    role: Role
    cause: str

    @property
    def remedy(self) -> str:
        return REMEDIES.get(self.role, REPAIR)

    def as_error(self, folder: Folder) -> DamagedFileError:
        return DamagedFileError.at(folder.child(self.name), self.cause, self.remedy)


@dataclass
class Findings:
    version: Version
    n_files: int = 0
    damage: list[Damage] = field(default_factory=list)
    stores: dict[str, Store] = field(default_factory=dict)
    parts: dict[str, list[str]] = field(default_factory=dict)
    """What each model and each catalogue needs."""

    def of(self, *roles: Role) -> list[Damage]:
        return [it for it in self.damage if it.role in roles]

    def is_sound(self, name: str) -> bool:
        """Of a file, of all in a folder, or of all that a catalogue names."""
        names = self.parts.get(name, [name]) if name.startswith("catalogues/") else [name]
        return not any(
            f"{it.name}/".startswith(tuple(f"{n}/" for n in names)) for it in self.damage
        )

    def can_tag(self, model: str) -> bool:
        parts = tuple(f"{it}/" for it in self.parts.get(model, [model]))
        inside = (it.name for it in self.damage if f"{it.name}/".startswith(parts))
        return all(name.rpartition("/")[2] in REPORTS for name in inside)


def verify(workspace: Workspace, thorough: bool = True) -> Findings:
    """The commits, and all that the current version needs."""
    if not (latest := workspace.latest_number()):  # It may be a backup of the verdicts alone.
        version = workspace.latest() if workspace.folder.exists("verdicts") else workspace.current()
        return inspect(workspace.folder, version, thorough, features=False)
    numbers, versions, damage = sorted({*workspace.numbers(), latest}), {}, []
    for number in numbers:
        try:
            versions[number] = workspace.version(number)
        except DamagedFileError as error:
            damage.append(Damage(commit_name(number), Role.COMMIT, error.cause))
    current = versions.get(latest, Version(latest))
    older_formats("storing").migrate(workspace, current)
    findings = inspect(workspace.folder, current, thorough)
    findings.damage[:0] = damage
    findings.n_files += len(numbers)
    return findings


def inspect(folder: Folder, version: Version, thorough: bool, features: bool = True) -> Findings:
    """Unless `thorough`, only sizes, headers and footers are read."""
    inspector = _Inspector(folder, Findings(version), thorough, features)
    inspector.check_named_files()
    inspector.check_verdicts()
    if features:
        inspector.check_features()
    return inspector.findings


def refuse_damage(
    workspace: Workspace, version: Version, before: Step, features: bool = True
) -> None:
    """The cheap check before a job builds on `version`. What the job leads up to may replace a
    damaged file, and must not be kept from doing so: that file gets a warning instead.
    """
    findings = inspect(workspace.folder, version, False, features)
    spared = {Role.CANDIDATE}
    if before != "search":
        spared.add(Role.FORMER)
    if before == "reindex" and index_lags(version):
        spared.add(Role.SEGMENT)
    if before == "training":
        spared |= {Role.MODEL, Role.LABELS}
    # Without a model, the index cannot be repaired first.
    if before in ("training", "promotion") and findings.of(Role.MODEL, Role.FORMER):
        spared |= {Role.SEGMENT, Role.TABLES}
    for damage in findings.damage:
        if damage.role not in spared:
            raise damage.as_error(workspace.folder)
    for damage in findings.damage:
        log.warning("%s", damage.as_error(workspace.folder))


@dataclass(frozen=True)
class _Inspector:
    folder: Folder
    findings: Findings
    thorough: bool
    features: bool
    checked_features: set[str] = field(default_factory=set)
    """Stores of different settings share files."""

    def check_named_files(self) -> None:
        version = self.findings.version
        files: dict[str, Role] = {}
        inside: dict[str, list[str]] = {}
        if version.index:
            manifest = Manifest.from_json(version.index)
            inside = {it.folder: [it.scores, it.postings] for it in manifest.segments}
            inside |= {manifest.tables: [], **{it.name: it.stored_files for it in manifest.layers}}
        for name, role in named_by(version).items():
            if name.startswith(("models/", "catalogues/")):
                needs = model_folders if name.startswith("models/") else layers_of
                self.findings.parts[name] = needs(self.folder, name)
                files |= dict.fromkeys(self.findings.parts[name], role)
            else:
                files |= dict.fromkeys(inside.get(name, [name]), role)
        for name in [it for it in files if it.startswith(("models/", "bases/"))]:
            self._check_folder(name, files.pop(name))
        self._check(files)

    def check_verdicts(self) -> None:
        n_files, causes = check_log(Workspace(self.folder), self.findings.version, self.thorough)
        self.findings.n_files += n_files
        self.findings.damage += (Damage(name, Role.VERDICTS, it) for name, it in causes.items())

    def check_features(self) -> None:
        findings, versions = self.findings, [self.findings.version]
        models = [it for it in named_in("models", versions) if self._is_described(it)]
        catalogues = named_in("catalogues", versions)
        findings.stores = stores_of(self.folder, versions, models)
        for store in findings.stores.values():
            with Database() as db:
                self._check_store(db, store, catalogues)

    def _check_folder(self, place: str, role: Role) -> None:
        """A model or a basis, whose description lists its files."""
        names = ["model.json", "words.parquet"] if place.startswith("models/") else ["basis.json"]
        description = {}
        with suppress(DamagedFileError):  # It is reported with the others.
            description = self.folder.read_json(f"{place}/{names[0]}")
        recorded = {f"{place}/{name}": it for name, it in description.get("files", {}).items()}
        is_joint = "members" in description and "joint" not in description
        names += [*files_in(self.folder.child(place)), *("thresholds.npy", *REPORTS) * is_joint]
        self._check(dict.fromkeys([*(f"{place}/{it}" for it in names), *recorded], role), recorded)
        if is_joint and not recorded and self.features and self.findings.can_tag(place):
            store = Store.of_model(self.folder, place).shards
            causes = older_formats("unlisted_arrays").damage_in(self.folder, place, store)
            self.findings.damage += (Damage(name, role, it) for name, it in causes.items())

    def _listed(self, store: Store) -> Stock:
        """The shards whose lists can be read."""
        stock = store.shards.stock()
        if not self.thorough:
            with suppress(DamagedFileError):
                _ = stock.written
                return stock
        self._check_features(map(list_name, stock.shards))
        bad = {it.name.removeprefix("features/") for it in self.findings.of(Role.FEATURES)}
        return stock.without(it for it in stock.shards if list_name(it) in bad)

    def _check_store(self, db: Database, store: Store, catalogues: list[str]) -> None:
        """Unless it is thorough, it asks which files are in use only if one is damaged."""
        stock, suspects = self._listed(store), set[str]()
        if not self.thorough:
            suspects = set(stock.changed_size())
            if not self._damage({f"features/{it}": Role.FEATURES for it in suspects}):
                return
        wanted = None
        if all(map(self.findings.is_sound, catalogues)):
            wanted = contents_of(db, self.folder, catalogues)
            files = stock.in_use(db, wanted)[1]
        else:  # Any shard may be one that the lost catalogue needs.
            stores = zip(stock.stores, stock.held, strict=True)
            files = {name for own, held in stores for it in held for name in own.files(it)}
        self._check_features(sorted(files if self.thorough else files & suspects))
        # Features that are simply absent give no wrong answer, and a reindex extracts them.
        if self.thorough and wanted and db.count(lacking := without_features(db, stock, wanted)):
            self._find_absent(db, store, stock, lacking)

    def _find_absent(self, db: Database, store: Store, stock: Stock, lacking: str) -> None:
        findings, index = self.findings, self.findings.version.index
        if any(stock.gaps()):
            contents = set(db.table(f"FROM {lacking}")["content"].to_pylist())
            self._check_features(store.shards.lost_files(stock, contents))
        # Only an index's images are sure to have had features: `extract --labels` leaves some out.
        if (
            index
            and findings.is_sound("features")
            and self._is_described(index["model"])
            and Store.of_model(self.folder, index["model"]).shards == store.shards
        ):
            indexed = contents_of(db, self.folder, [index["catalogue"]])
            if count := db.value(
                f"SELECT count(DISTINCT content) FROM {indexed} SEMI JOIN {lacking} USING (content)"
            ):
                cause = f"it lacks {count:,} of the indexed images"
                findings.damage.append(Damage("features", Role.FEATURES, cause))

    def _is_described(self, model: str) -> bool:
        return self.findings.is_sound(f"{model}/model.json")

    def _check_features(self, names: Iterable[str]) -> None:
        new = [name for name in names if name not in self.checked_features]
        self.checked_features.update(new)
        self._check({f"features/{name}": Role.FEATURES for name in new})

    def _check(
        self, files: dict[str, Role], recorded: dict[str, Fingerprint] | None = None
    ) -> None:
        self.findings.n_files += len(files)
        self.findings.damage += self._damage(files, recorded)

    def _damage(
        self, files: dict[str, Role], recorded: dict[str, Fingerprint] | None = None
    ) -> list[Damage]:
        causes = damage_among(self.folder, files, self.thorough, recorded)
        return [Damage(name, files[name], cause) for name, cause in causes.items()]
