"""`Image` and its JSON form."""

import dataclasses
import json

import pytest

from supervisor._common import images
from supervisor._common.values import encode_value
from supervisor._worker.signature import Signature
from supervisor.sdk import Image
from support.versions import refusal

PNG = Image(b"\x89PNG", "image/png")
FORM = {"$type": "supervisor.Image", "mime_type": "image/png", "data": "iVBORw=="}


@dataclasses.dataclass
class Report:
    parts: list[str | Image]


def test_an_image_has_one_json_form_wherever_it_is():
    value = [Image(bytearray(b"\x89PNG"), "IMAGE/PNG"), Report(["a", PNG])]
    assert json.loads(encode_value("p.t", value)) == [FORM, {"parts": ["a", FORM]}]


def test_an_image_may_be_an_argument_and_a_result_that_has_one_has_no_schema():
    async def function(image: Image) -> Report: ...

    signature = Signature("p.t", function)
    assert signature.bind(json.dumps({"image": FORM}).encode(), []) == {"image": PNG}
    assert signature.bind(b"{}", [("image", json.dumps(FORM))]) == {"image": PNG}
    error = refusal("INVALID_ARGUMENT", signature.bind, b'{"image": "a.png"}', [])
    assert "Expected an image" in error.message
    assert signature.output_schema is None


@pytest.mark.parametrize(
    ("data", "mime_type", "cause"),
    [
        ("iVBORw==", "image/png", "`data` must be bytes"),
        (b"", "image/png", "empty"),
        (b"a", "png", 'like "image/png"'),
        (b"a", "text/html", "'text/html'"),
        (b"a", "image/png\n", "`mime_type`"),
        (b"a", None, "None"),
    ],
)
def test_an_image_needs_bytes_and_the_type_of_an_image(data, mime_type, cause):
    assert cause in refusal("INVALID_ARGUMENT", Image, data, mime_type).message


@pytest.mark.parametrize(
    "value",
    [
        {"mime_type": "image/png", "data": "iVBORw=="},
        {"type": "image", "mimeType": "image/png", "data": "iVBORw=="},
        FORM | {"caption": "more"},
        FORM | {"data": "not base64"},
        FORM | {"data": 3},
        FORM | {"mime_type": "image/../../x"},
    ],
)
def test_no_other_object_is_taken_for_an_image(value):
    assert images.replace_images([value, FORM], lambda image: image) == [value, PNG]
