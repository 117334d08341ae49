"""Takes the manual's picture of the console: `make console-picture`.

The runtime, the canary, the job and the unknown outcome are real. The calls of the past hour are
made up, and written straight into the record. With `--every-view FOLDER` it takes a picture of
each view instead, light and dark, wide and narrow, for whoever changes the page to look at.
"""

import argparse
import contextlib
import math
import os
import random
import tempfile
import time
from pathlib import Path

from supervisor._store import Store
from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import browser, cli, recording
from support.packages import write_package

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "console.png"
PACKAGES = {
    "orders": """
        @tool
        async def place(ctx: Context, item: str, count: int = 1) -> str:
            await ctx.exec(["test", item, "!=", "lamp"], check=True)
            return item
    """,
    "reports": """
        @tool
        async def build(ctx: Context) -> None:
            await ctx.exec(["git", "--version"])
            await ctx.exec(["sh", "-c", "exit 2"], check=True)

        @tool
        async def preview(ctx: Context) -> None:
            await ctx.start_job("preview", ["sh", "-c", "sleep 300 | cat & sleep 300"])
    """,
}


def give_a_past() -> None:
    digests = {}
    with contextlib.closing(Store(cli.here())) as store:
        for name, body in PACKAGES.items():
            digests[name] = store.stage(name, write_package(".", name, body).read_bytes(), "ada")
            store.record("promoted", name, digests[name], actor="ada via cli")
    chance, now, lines = random.Random(1), time.time(), []
    for ago in range(62, 0, -1):
        for _ in range(int(24 + 9 * math.sin(ago / 7) + chance.randrange(9))):
            tool = chance.choice(["orders.place", "reports.build"])
            is_outage = tool == "reports.build" and 22 < ago < 29
            failed = chance.random() < (0.7 if is_outage else 0.015)
            entry = {
                "id": f"past-{len(lines)}",
                "tool": tool,
                "digest": digests[tool.partition(".")[0]],
                "at": now - 60 * (ago - chance.random()),
                "duration": chance.lognormvariate(-4.5 if tool == "orders.place" else -1, 0.5),
                "error": "EXEC_FAILED" if failed else None,
            }
            lines.append(recording.line(**entry))
    recording.given_segment(*lines, age=2 * 3600)


def give_a_present() -> None:
    with connect(".") as client:
        candidate = write_package(".", "orders", PACKAGES["orders"] + "\n        # faster")
        client.promote("orders", client.stage(candidate), canary=25, canary_calls=20)
        while client.status().packages["orders"].canary.calls < 12:
            client.call("orders.place", {"item": "chair"})
        client.call("reports.preview")
        with contextlib.suppress(SupervisorError):
            client.call("orders.place", {"item": "lamp", "count": 2}, key="order 1042")
        with contextlib.suppress(SupervisorError):
            client.call("reports.build")


def take(chromium, server, route: str, path: Path, width: int, scheme: str = "light") -> None:
    viewport = {"width": width, "height": 800}
    with chromium.new_context(viewport=viewport, color_scheme=scheme) as context:
        page = context.new_page()
        page.goto(f"{server.url}/#{route}")
        page.wait_for_selector("body:not([data-busy]) .panel")
        page.screenshot(path=path, full_page="view=calls" not in route)


def take_every_view(chromium, server, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    latest = cli.ask("calls", limit=1)["calls"][0]["id"]
    routes = {name: f"view={name}" for name in ("calls", "processes", "nodes", "outcomes")}
    routes |= {"overview": "package=orders&span=6h", "call": f"view=calls&call={latest}"}
    routes = {name: f"{route}&token={server.token}" for name, route in routes.items()}
    for name, route in (routes | {"refused": "token=wrong"}).items():
        take(chromium, server, route, folder / f"{name}-wide.png", 1200)
        take(chromium, server, route, folder / f"{name}-narrow.png", 390, "dark")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-view", metavar="FOLDER", type=lambda path: Path(path).resolve())
    folder = parser.parse_args().every_view
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "shop")
        (workspace / ".git").mkdir(parents=True)
        os.environ["SUPERVISOR_STATE"] = f"{scratch}/state"
        with contextlib.chdir(workspace), browser.chromium() as chromium:
            give_a_past()
            with browser.serving_http("--record-arguments") as server:
                give_a_present()
                if folder:
                    take_every_view(chromium, server, folder)
                else:
                    take(chromium, server, f"token={server.token}", PICTURE, 1040)


if __name__ == "__main__":
    main()
