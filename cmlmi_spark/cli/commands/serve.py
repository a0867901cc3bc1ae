"""`cmlmi serve`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.progress import log


@click.command()
@options.workspace
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="The port on 127.0.0.1; 0 takes any free one.",
)
def command(location: str, port: int) -> None:
    """Search the index in a browser, or through a JSON API.

    Only this machine can connect. New versions show up without a restart.

    \b
    Examples:
      cmlmi serve -w workspace
      cmlmi serve -w workspace --port 8080
      curl 'http://127.0.0.1:8080/api/search?q=tiger&limit=5'
    """
    from cmlmi_spark.web.app import create_app
    from cmlmi_spark.web.server import LOOPBACK, listening
    from cmlmi_spark.workspace.versions import Workspace

    with listening(create_app(Workspace.at(location)), port) as server:
        log.info("Open this address in a browser; Ctrl-C stops the gallery.")
        print(f"http://{LOOPBACK}:{server.effective_port}/", flush=True)
        server.run()
