"""`BlockingContext`, the context of a tool that is a plain `def`."""


class BlockingContext:
    """The members of `Context`, without `await`."""
