"""`cmlmi demo`"""

import os
import shlex
from pathlib import Path

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.measures import print_evaluation

N_SCENES = 400


@click.command()
@click.option(
    "-w",
    "--workspace",
    "location",
    default="cmlmi-demo",
    show_default=True,
    metavar="WS",
    help="A local folder for the workspace. The pictures go into its subfolder 'demo'.",
)
@options.master
def command(location: str, master: str | None) -> None:
    """Run the whole job on pictures that it composes. Needs no download.

    \b
    Examples:
      cmlmi demo
      cmlmi demo -w /tmp/try
    """
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.demo.scenes import compose_scenes
    from cmlmi_spark.errors import InputError
    from cmlmi_spark.jobs.whole_job import run
    from cmlmi_spark.progress import progress
    from cmlmi_spark.settings import load_settings
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    if not workspace.folder.is_local:
        raise InputError("The demo writes its pictures beside its workspace: name a local folder.")
    folder = Path(workspace.folder.path("demo"))
    images = folder / "images"
    if workspace.latest().images not in (None, str(images)):
        raise InputError(f"{location} holds another collection: name a new folder with -w.")
    with progress("Composing scenes"):
        scenes = compose_scenes(folder, N_SCENES)
    chosen = {"preset": "classic", "features": {"levels": 3}, "spark": {"master": master}}
    settings = load_settings(None, chosen)
    with runner_for(settings.spark) as runner:
        evaluation = run(runner, workspace, str(images), str(folder / "labels.csv"), settings)
    if evaluation:
        print_evaluation(evaluation, False)

    unseen = next(scene for scene in scenes if scene.split is None and scene.boxes)
    photo = shlex.quote(os.path.join(location, "demo", "images", unseen.image))
    word = shlex.quote(next(iter(unseen.boxes)))
    where = options.same_workspace()
    print(
        f"""
Try next:
  cmlmi annotate {photo} {where}
  cmlmi search {word} {where}
  cmlmi serve {where}
  cmlmi run YOUR_IMAGES --labels YOUR_LABELS.csv -w workspace"""
    )
