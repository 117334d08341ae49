"""`repo_context.read_image`."""

import base64
import os

from starters.bench import error_of, refusal, write, write_huge

READ_IMAGE = "repo_context.read_image"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def test_an_image_is_known_by_its_content_and_not_its_name(call, workspace):
    for mime_type, data in {
        "image/png": PNG,
        "image/jpeg": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
        "image/gif": b"GIF89a\1\0\1\0",
        "image/webp": b"RIFF\n\0\0\0WEBPVP8L",
    }.items():
        write(workspace, {"file.txt": data})
        image = call(READ_IMAGE, path="file.txt")
        assert (image["mime_type"], base64.b64decode(image["data"])) == (mime_type, data)
    for data in (b"", b"<svg/>", b"RIFF\0\0\0\0WAVEfmt ", PNG.replace(b"\r\n", b"\n")):
        write(workspace, {"file.png": data})
        error = error_of(call, READ_IMAGE, path="file.png")
        assert error.code == "INVALID_ARGUMENT"
        assert "'file.png' is not a PNG, JPEG, GIF or WebP image" in error.message


def test_an_image_of_exactly_the_limit_is_read_and_a_larger_one_is_refused(call, workspace):
    write_huge(workspace / "image", PNG)
    assert refusal(call, READ_IMAGE, path="image") == "TOO_LARGE"
    os.truncate(workspace / "image", 3_932_161)
    assert refusal(call, READ_IMAGE, path="image") == "TOO_LARGE"
    os.truncate(workspace / "image", 3_932_160)
    assert len(call(READ_IMAGE, path="image")["data"]) == 5 * 1024 * 1024


def test_an_image_must_be_a_file_in_the_workspace(call, workspace, tmp_path):
    write(tmp_path, {"image": PNG})
    (workspace / "link").symlink_to(tmp_path / "image")
    os.mkfifo(workspace / "pipe")
    assert refusal(call, READ_IMAGE, path="link") == "OUTSIDE_WORKSPACE"
    assert refusal(call, READ_IMAGE, path="missing") == "NOT_FOUND"
    for path in (".", "pipe"):
        assert refusal(call, READ_IMAGE, path=path) == "INVALID_ARGUMENT"
