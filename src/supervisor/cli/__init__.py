"""The `supervisor` command. Its flags and JSON are public; these modules are not."""

import gc


def main() -> None:
    # Imports make many objects and no garbage; collecting among them slows every start.
    gc.disable()
    from supervisor.cli import _app

    gc.freeze()
    gc.enable()
    _app.main()
