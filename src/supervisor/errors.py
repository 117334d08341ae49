"""The errors that this project raises. Each has a string `code` that programs can rely on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supervisor._result import ExecResult

__all__ = ["ExecError", "SupervisorError"]


class SupervisorError(Exception):
    """A failure with a stable `code` and a `message` that names the cause and the next step.

    `details` holds further facts as JSON values, such as the `pids` of an `EXEC_CLEANUP`.
    """

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ExecError(SupervisorError):
    """A command failed. `result` is all that was known when it ended; `None` if it never ran."""

    def __init__(
        self, code: str, message: str, result: ExecResult[Any] | None = None, **details: Any
    ) -> None:
        super().__init__(code, message, **details)
        self.result = result
