"""What the streams that our transports give to the SDK have in common."""

from typing import Self


class LentStream:
    """Its transport closes what it uses, so the SDK's closing has nothing to do."""

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
