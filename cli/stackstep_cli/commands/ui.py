"""The command ui."""

import contextlib
import json
import signal
import sys
import threading
from typing import Annotated

from typer import Option

from stackstep_cli import output
from stackstep_cli.options import Common


def ui(
    common: Common,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the URL.")] = False,
    port: Annotated[
        int, Option(min=0, max=65535, help="On 127.0.0.1. Without it, any free one.", show_default=False)
    ] = 0,
) -> None:
    """Open a console in the browser, and serve it until you press Ctrl-C."""
    import webbrowser

    from stackstep_cli.console.server import listen

    client = common.connect()
    server, url = listen(client, port)
    signal.signal(signal.SIGTERM, lambda *given: sys.exit())
    output.say(f"The console of {client.label} is at this URL. Whoever has it can act as you. Ctrl-C ends it.")
    print(json.dumps({"url": url}) if common.as_json else url, flush=True)
    if not no_browser:  # a browser that runs in the terminal does not return
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
