"""The errors that this project raises. Each has a string `code` that programs can rely on.

```python
from supervisor.errors import ExecError
from supervisor.exec import blocking

try:
    blocking.run(["sh", "-c", "exit 3"], check=True)
except ExecError as error:
    print(error.code, error.result.code)  # EXEC_FAILED 3
```
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supervisor._result import ExecResult

__all__ = ["ExecError", "SupervisorError"]


class SupervisorError(Exception):
    """The base class of this project's errors. `str(error)` is its code and its message.

    Attributes:
        code (str): What went wrong, such as `"INVALID_ARGUMENT"`. Codes are stable, so compare this
            and not the message.
        message (str): The cause and the next step, for a person to read.
        details (dict[str, Any]): Further facts as JSON values, such as the `pids` of an
            `EXEC_CLEANUP`. They are the constructor's keyword arguments.
    """

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ExecError(SupervisorError):
    """A command or job could not start, or did not end well.

    It has the `code`, `message` and `details` of every `SupervisorError`.

    Attributes:
        result (ExecResult | None): All that was known when the command ended, including its output
            so far. It is `None` if the command never ran or is still running.
    """

    def __init__(
        self, code: str, message: str, result: ExecResult[Any] | None = None, **details: Any
    ) -> None:
        super().__init__(code, message, **details)
        self.result = result
