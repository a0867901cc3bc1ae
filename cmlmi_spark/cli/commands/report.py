"""`cmlmi report`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.errors import InputError


@click.command()
@click.argument("target", metavar="[FILE.html]", default="report.html")
@options.workspace
@click.option("--candidate", is_flag=True, help="Report on the model that awaits 'cmlmi promote'.")
def command(target: str, workspace: "options.Workspace", candidate: bool) -> None:
    """Write one HTML page that says how far the model can be trusted.

    The page holds its plots and images, so it can be mailed. The default name is report.html.
    Only an earlier report is replaced.

    \b
    Examples:
      cmlmi report -w workspace
      cmlmi report candidate.html -w workspace --candidate
    """
    from cmlmi_spark.export.destinations import TargetFile
    from cmlmi_spark.web.report import is_report, render_report
    from cmlmi_spark.words.vocabulary import with_words

    if not target.lower().endswith((".html", ".htm")):
        raise InputError(f"The report is a web page: end {target} in .html.")
    place = TargetFile.at(target, overwrite=True)
    if place.folder.exists(place.name) and not is_report(place.folder, place.name):
        raise InputError(f"{target} exists, and is no report of cmlmi's: choose another name.")
    version = workspace.current()
    model = workspace.candidate_folder(version) if candidate else workspace.model_folder(version)
    with_words(model)
    with place.writing() as file:
        file.write(render_report(workspace, version, model).encode())
    print(target)
