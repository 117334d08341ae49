"""Errors and results as JSON documents."""

from typing import TYPE_CHECKING, Any

from supervisor.errors import ExecError, SupervisorError

if TYPE_CHECKING:
    from supervisor._result import ExecResult

Document = dict[str, Any]


def to_the_second(timestamp: str) -> str:
    """Shorten a timestamp to whole seconds, for showing to people."""
    return f"{timestamp[:19]}Z"


def error_document(error: SupervisorError) -> Document:
    document = {"code": error.code, "message": error.message}
    document = document | error.details | document
    if isinstance(error, ExecError):
        return document | {"result": error.result and result_document(error.result)}
    return document


def result_document(result: "ExecResult[Any]") -> Document:
    import base64
    import dataclasses

    document = dataclasses.asdict(result)
    document["stages"] = [*map(result_document, result.stages)]
    if isinstance(result.stdout, bytes):
        document["encoding"] = "base64"
        for stream in ("stdout", "stderr", "stdout_tail", "stderr_tail"):
            document[stream] = base64.b64encode(document[stream]).decode()
    return document
