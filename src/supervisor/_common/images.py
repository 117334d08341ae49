"""`Image`, its JSON form, and finding that form in a tool's value."""

import base64
import re
from collections.abc import Callable
from typing import Any

from supervisor._common.checks import invalid
from supervisor.errors import SupervisorError

# The JSON form names its type under a key of its own, so that no ordinary dict is taken for it.
TYPE_NAME = "supervisor.Image"
SCHEMA = {
    "type": "object",
    "properties": {
        "$type": {"enum": [TYPE_NAME]},
        "mime_type": {"type": "string"},
        "data": {"type": "string", "contentEncoding": "base64"},
    },
    "required": ["$type", "mime_type", "data"],
}
_KEYS = frozenset(SCHEMA["required"])
_MIME_TYPE = re.compile(r"image/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}", re.ASCII | re.IGNORECASE)


class Image:
    """A picture for a tool to return: alone, or anywhere in a list or an object.

    An MCP client gets it as image content, and `supervisor call` as a file. Python callers and
    `--json` get `{"$type": "supervisor.Image", "mime_type": …, "data": …}`, with `data` in base64.

    Args:
        data: The content of an image file, such as `path.read_bytes()`.
        mime_type: Its format, such as `"image/png"`.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` if `data` is empty or is not bytes, or if `mime_type`
            is not that of an image.
    """

    # Not a dataclass, which msgspec and pydantic would convert by its fields without asking us.
    __slots__ = ("_data", "_mime_type")

    def __init__(self, data: bytes, mime_type: str) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise invalid(
                f"An Image's `data` must be bytes, such as `path.read_bytes()`, and is a "
                f"{type(data).__name__}."
            )
        if not data:
            raise invalid("An Image's `data` is empty. From a BytesIO, take `getvalue()`.")
        if not (isinstance(mime_type, str) and _MIME_TYPE.fullmatch(mime_type)):
            raise invalid(
                f'An Image\'s `mime_type` must be like "image/png", and is {mime_type!r:.80}.'
            )
        self._data, self._mime_type = bytes(data), mime_type.lower()

    @property
    def data(self) -> bytes:
        """The content of the image file."""
        return self._data

    @property
    def mime_type(self) -> str:
        """Its format, in lower case."""
        return self._mime_type

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image):
            return NotImplemented
        return (self.data, self.mime_type) == (other.data, other.mime_type)

    def __hash__(self) -> int:
        return hash((self.data, self.mime_type))

    def __repr__(self) -> str:
        return f"Image(<{len(self.data)} bytes>, {self.mime_type!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> Any:
        """Lets a pydantic model have an image as a field."""
        from pydantic_core import core_schema

        as_json = core_schema.plain_serializer_function_ser_schema(to_json, when_used="json")
        return core_schema.no_info_plain_validator_function(require_image, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, _schema: object, _handler: object) -> Any:
        return dict(SCHEMA)


def to_json(image: Image) -> dict[str, str]:
    data = base64.b64encode(image.data).decode()
    return {"$type": TYPE_NAME, "mime_type": image.mime_type, "data": data}


def from_json(value: object) -> Image | None:
    """The image, if the value is exactly the JSON form of one."""
    if not (isinstance(value, dict) and value.get("$type") == TYPE_NAME and value.keys() == _KEYS):
        return None
    try:
        return Image(base64.b64decode(value["data"], validate=True), value["mime_type"])
    except (TypeError, ValueError, SupervisorError):
        return None


def require_image(value: object) -> Image:
    """Read an argument or a field. It raises `ValueError`, which decoders report with its place."""
    if image := value if isinstance(value, Image) else from_json(value):
        return image
    raise ValueError(
        f'Expected an image, as {{"$type": "{TYPE_NAME}", "mime_type": "image/…", "data": BASE64}}'
    )


def replace_images(value: Any, replacement: Callable[[Image], object]) -> Any:
    """Copy a JSON value, with something else in the place of each image, in order."""
    if isinstance(value, list):
        return [replace_images(each, replacement) for each in value]
    if not isinstance(value, dict):
        return value
    if image := from_json(value):
        return replacement(image)
    return {key: replace_images(each, replacement) for key, each in value.items()}
