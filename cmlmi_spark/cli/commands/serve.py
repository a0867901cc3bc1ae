"""`cmlmi serve`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.progress import log


@click.command()
@options.workspace
@click.option("--edit", is_flag=True, help="Let people answer, teach and rename words.")
@click.option(
    "--public", is_flag=True, help="Let whoever can reach it see the images, with no token."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="The port; 0 takes any free one.",
)
@click.option(
    "--host",
    "address",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The IP address to listen on.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    metavar="HOST",
    help="A name that people open the gallery by, besides localhost. Repeatable.",
)
@click.option("--tokens", metavar="FILE", help="Who may sign in: lines of 'name: token'.")
@click.option("--user-header", metavar="NAME", help="The header in which a proxy names the user.")
@click.option(
    "--proxy",
    "proxies",
    multiple=True,
    metavar="ADDRESS",
    help="An address or network whose --user-header is believed. Repeatable.",
)
def command(workspace: "options.Workspace", port: int, tokens: str | None, **given: Any) -> None:
    """Search the index in a browser, or through a JSON API. With --edit, review and teach there.

    By default only this machine can connect, with the token in the printed address, and nothing is
    written. New versions show up without a restart.

    \b
    Examples:
      cmlmi serve -w workspace
      cmlmi serve -w workspace --edit --port 8080
      cmlmi serve -w workspace --edit --name photos.example.org --tokens tokens.txt
      curl -H "Authorization: Bearer $TOKEN" 'http://127.0.0.1:8080/api/search?q=tiger'
    """
    from cmlmi_spark.web.access import Access, read_tokens
    from cmlmi_spark.web.app import create_app, listening

    access = Access(tokens=read_tokens(tokens) if tokens is not None else {}, **given)
    with listening(create_app(workspace, access), access.address, port) as server:
        log.info("Open this address in a browser; Ctrl-C stops the gallery.")
        query = f"?token={access.own_token}" if access.own_token else ""
        print(f"http://{access.own_name}:{server.effective_port}/{query}", flush=True)
        server.run()
