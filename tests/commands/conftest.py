import pytest

from cmlmi_spark.demo.scenes import compose_scenes
from tests.commands.studio import QUICK, Studio, succeed, write_config


@pytest.fixture(scope="session")
def studio(tmp_path_factory, spark):
    """With `classic` and its model. A test that writes to it works on a copy."""
    folder = tmp_path_factory.mktemp("studio")
    scenes = compose_scenes(folder, 60)
    images, labels, workspace = folder / "images", folder / "labels.csv", folder / "workspace"
    config = write_config(folder, QUICK)
    options = "--config", config, "--preset", "classic"
    printed = succeed("run", images, "--labels", labels, "-w", workspace, *options)
    return Studio(images, labels, config, workspace, scenes, *printed)
