import io
import json
import shutil
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer

from cmlmi_spark import Curator, InputError, TagEstimator, Tagger, TagModel
from tests.api.swatches import COLOURS, SETTINGS


@pytest.fixture(scope="module")
def photos(spark, swatches):
    return spark.createDataFrame(swatches.rows, "image string, tags array<string>")


@pytest.fixture(scope="module")
def work_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def files(spark, swatches):
    """The same images as bytes, in another order, with the mess of real data."""
    rows = [(Path(path).read_bytes(), tags) for path, tags in reversed(swatches.rows)]
    rows += [(rows[0][0], [None, " ", rows[0][1][0].upper()]), (rows[1][0], None)]
    rows += [(b"not an image", ["ghost"]), (None, ["ghost"])]
    return spark.createDataFrame(rows, "content binary, keywords array<string>").repartition(3)


@pytest.fixture(scope="module")
def pipeline_model(files, work_dir):
    rename = SQLTransformer(statement="SELECT *, content AS image FROM __THIS__")
    estimator = TagEstimator(labelCol="keywords", settings=SETTINGS, workDir=work_dir, top=2)
    return Pipeline(stages=[rename, estimator]).fit(files)


@pytest.fixture(scope="module")
def model(pipeline_model):
    return pipeline_model.stages[-1]


def predictions(frame):
    return [row.prediction for row in frame.collect()]


def test_learns_the_model_that_the_commands_learn(model, photos, workspace):
    tagger = Tagger(workspace)
    assert model.words == tagger.words
    for row in model.transform(photos).collect():
        given = {tag.word: tag for tag in row.prediction}
        assert len(given) == 2
        assert set(row.tags) <= set(given)
        for tag in tagger.tag(row.image, top=2):
            assert given[tag.word].probability == pytest.approx(tag.probability, abs=1e-4)
            assert (tuple(given[tag.word].box), given[tag.word].examples) == tag[2:]


def test_a_workspaces_own_model_is_copied_with_all_that_it_was_taught(photos, workspace, tmp_path):
    curator = Curator(copy := shutil.copytree(workspace, tmp_path / "workspace"))
    curator.teach("crimson", ["0000.jpg", "0006.jpg", "0012.jpg"], without=["0001.jpg"])
    curator.teach("green", ["0002.jpg", "0008.jpg"])
    (tmp_path / "words.csv").write_text("word,broader\nred,warm")
    curator.set_thesaurus(tmp_path / "words.csv")
    curator.rename("blue", "azure")
    model, tagger, sample = (
        TagModel.from_workspace(copy).setTop("all"),
        Tagger(copy),
        photos.limit(3),
    )
    expected = [
        {it.word: it.probability for it in tagger.tag(row.image, top="all")}
        for row in sample.collect()
    ]
    shutil.rmtree(copy)
    assert set(model.words) == {"red", "green", "azure", "crimson", "warm"}
    for tags, probabilities in zip(predictions(model.transform(sample)), expected, strict=True):
        assert {it.word: it.probability for it in tags} == pytest.approx(probabilities, abs=1e-4)


@pytest.mark.slow
def test_a_word_that_only_the_text_tells_is_learned_from_a_column(spark, swatches):
    rows = [
        (path, [*tags, *["gift"] * (n % 5 < 2)], "A donation" if n % 5 < 2 else "Bought at auction")
        for n, (path, tags) in enumerate(swatches.rows)
    ]
    frame = spark.createDataFrame(rows, "image string, tags array<string>, `dc.title` string")
    model = TagEstimator(textCols=["dc.title"], settings=SETTINGS, top="all").fit(frame)
    titles = [(rows[0][0], it) for it in ("Donation", "Bought at auction", None)]
    tagged = predictions(model.transform(spark.createDataFrame(titles, ["image", "DC.Title"])))
    given, bought, unknown = ({it.word: it.probability for it in tags}["gift"] for tags in tagged)
    assert given > 0.5 > bought
    assert given > unknown > bought
    with pytest.raises(InputError, match=r"a column 'dc\.title'"):
        model.transform(frame.select("image"))


def test_fitting_leaves_no_scratch_files(model, work_dir):
    assert set(model.words) == set(COLOURS)
    assert not list(work_dir.iterdir())


def test_unreadable_images_give_null_and_other_columns_pass(spark, model, swatches, monkeypatch):
    monkeypatch.chdir(swatches.folder)
    good = [swatches.rows[0][0], f"file:{swatches.rows[0][0]}", "photos/0000.jpg"]
    bad = [None, "", "gone.jpg", "labels.csv", "a\0b"]
    rows = [(path, 2**62 + n if n else None, {"n": n}) for n, path in enumerate(good + bad)]
    frame = spark.createDataFrame(rows, "image string, id long, extra map<string, int>")
    tagged = model.transform(frame, {model.top: 1})
    assert tagged.schema["prediction"].dataType.simpleString() == (
        "array<struct<word:string,probability:double,box:array<double>,examples:int,"
        "boxes:array<struct<box:array<double>,score:double>>>>"
    )
    collected = tagged.collect()
    assert [row[:3] for row in collected] == rows
    words = [row.prediction and [tag.word for tag in row.prediction] for row in collected]
    assert words == [["red"]] * len(good) + [None] * len(bad)
    assert model.getTop() == 2


def test_the_paths_of_binary_file_are_tagged(spark, model, swatches, tmp_path):
    for name in ("a b.jpg", "100% é#.jpg"):
        shutil.copy(swatches.rows[0][0], tmp_path / name)
    found = spark.read.format("binaryFile").load(str(tmp_path))
    paths = found.selectExpr("explode(array(path, _metadata.file_path)) AS image")
    tagged = predictions(model.transform(paths, {model.top: 1}))
    assert [tags and tags[0].word for tags in tagged] == ["red"] * 4


def test_an_image_with_no_passing_tag_gets_an_empty_list(model, photos):
    tagged = model.copy().setMinProbability(1).transform(photos.limit(1))
    assert predictions(tagged) == [[]]


def test_a_saved_pipeline_stands_alone(pipeline_model, files, tmp_path, monkeypatch):
    monkeypatch.setattr("cmlmi_spark.spark.ml_archive.CHUNK_BYTES", 2**16)
    pipeline_model.save(str(tmp_path / "saved here"))
    (folder,) = tmp_path.rglob("model")
    archive = b"".join(pq.read_table(folder).sort_by("start")["chunk"].to_pylist())
    with zipfile.ZipFile(io.BytesIO(archive)) as packed:
        assert {Path(name).suffix for name in packed.namelist()} == {".json", ".npy", ".parquet"}
    loaded = PipelineModel.load(str(tmp_path / "saved here"))
    shutil.rmtree(tmp_path / "saved here")
    assert loaded.stages[-1].uid == pipeline_model.stages[-1].uid
    sample = files.orderBy("content", "keywords").limit(4)
    assert predictions(loaded.transform(sample)) == predictions(pipeline_model.transform(sample))


def test_a_loaded_model_can_overwrite_its_own_source(model, tmp_path):
    path = str(tmp_path / "model")
    model.save(path)
    TagModel.load(path).setTop("all").setPrecision(0.8).write().overwrite().save(path)
    loaded = TagModel.load(path)
    assert (loaded.getTop(), loaded.getPrecision(), loaded.words) == ("all", 0.8, model.words)

    (file,) = tmp_path.glob("model/metadata/part-*")
    metadata = json.loads(file.read_text())
    assert metadata["class"] == "cmlmi_spark.TagModel"
    file.with_name(f".{file.name}.crc").unlink()
    file.write_text(json.dumps(metadata | {"format": 3}))
    with pytest.raises(InputError, match="upgrade"):
        TagModel.load(path)


def test_an_estimator_saves_its_params(spark, tmp_path):
    estimator = TagEstimator(settings=SETTINGS, workDir=tmp_path, precision=None).setPreset("paper")
    estimator.setParams(inputCol="path", rank="distinctive").save(str(tmp_path / "estimator"))
    loaded = TagEstimator.load(str(tmp_path / "estimator"))
    assert loaded.extractParamMap() == estimator.extractParamMap()
    assert (loaded.getSettings(), loaded.getWorkDir()) == (SETTINGS, str(tmp_path))
    with pytest.raises(InputError, match=r"holds a cmlmi_spark\.TagEstimator"):
        TagModel.load(str(tmp_path / "estimator"))


def test_an_estimator_that_was_saved_with_no_default_preset_stays_classic(monkeypatch):
    monkeypatch.setattr("cmlmi_spark.spark.ml_estimator.pinned", lambda features: features)
    assert TagEstimator(preset=None)._settings().preset == "deep"
    assert TagEstimator(settings={"preset": "paper"})._settings().preset == "paper"
    assert TagEstimator()._setDefault(preset=None)._settings().preset == "classic"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputCol": "path"}, "set inputCol to one of image, tags"),
        ({"inputCol": "tags"}, "must hold paths"),
        ({"labelCol": "image"}, "must be array<string>"),
        ({"predictionCol": "tags"}, "already"),
        ({"preset": "fast"}, "no preset"),
        ({"settings": {"training": {"sed": 1}}}, "no setting training.sed"),
        ({"top": 0}, "top must be"),
    ],
)
def test_bad_params(photos, params, message):
    with pytest.raises(InputError, match=message):
        TagEstimator(**params).fit(photos)


@pytest.mark.parametrize(
    ("row", "message"),
    [(("gone.jpg", ["red"]), "gone.jpg.*does not exist"), (("a.jpg", []), "No row has both")],
)
def test_nothing_to_learn_from(spark, tmp_path, row, message):
    frame = spark.createDataFrame([row], "image string, tags array<string>")
    with pytest.raises(InputError, match=message):
        TagEstimator(preset="classic", workDir=tmp_path).fit(frame)
    assert not list(tmp_path.iterdir())


def test_a_cluster_needs_a_work_dir(spark, photos, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "master", "yarn")
    with pytest.raises(InputError, match="set workDir"):
        TagEstimator(preset="classic").fit(photos)


def test_an_existing_column_is_not_replaced(model, photos):
    with pytest.raises(InputError, match="already"):
        model.transform(photos, {model.predictionCol: "tags"})
