"""The bytes of a version."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._common import bundle
from supervisor._common.bundle import Contents
from supervisor.errors import SupervisorError
from support.versions import refusal

EXAMPLE = Contents(
    {"bin/caf\u00e9": b"\0\xff", "__init__.py": b"x = 1\n"}, frozenset(["bin/caf\u00e9"]), b"a==1\n"
)


def test_the_format_of_a_bundle_never_changes():
    assert EXAMPLE.encode() == (
        b"%supervisor bundle 1\n"
        b'%file 6 "__init__.py"\nx = 1\n\n'
        b'%executable 2 "bin/caf\\u00e9"\n\0\xff\n'
        b"%lock 5\na==1\n\n"
    )


def test_a_one_file_package_without_a_lock_is_its_own_source():
    source = b"x = 1\n"
    assert (
        hashlib.sha256(bundle.decode(source).encode()).digest() == hashlib.sha256(source).digest()
    )
    assert bundle.is_bundle(Contents({bundle.SCRIPT: source}, lock=b"").encode())


_names = st.text(min_size=1).filter(
    lambda name: name not in (".", "..") and not set(name) & {*"/\0"}
)


@given(st.dictionaries(_names, st.binary() | st.just(EXAMPLE.encode())), st.none() | st.binary())
def test_any_files_come_back_as_they_were(files, lock):
    contents = Contents({**files, bundle.INIT: b""}, frozenset(list(files)[::2]), lock)
    assert bundle.decode(contents.encode()) == contents


@given(
    st.integers(len(bundle.MAGIC), len(EXAMPLE.encode())), st.integers(0, 3), st.binary(max_size=3)
)
def test_a_damaged_bundle_is_refused_or_is_itself_a_whole_one(at, dropped, added):
    damaged = EXAMPLE.encode()[:at] + added + EXAMPLE.encode()[at + dropped :]
    try:
        assert bundle.decode(damaged).encode() == damaged
    except SupervisorError as error:
        assert error.code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("path", ["../out", "/etc/out", "a/../../out", "a//b", "a/", "", "a\0"])
def test_a_bundle_whose_path_leaves_its_folder_is_refused(path):
    crafted = Contents({bundle.INIT: b"", path: b""}).encode()
    assert "no path inside" in refusal("INVALID_ARGUMENT", bundle.decode, crafted).message


def test_a_bundle_with_a_name_that_no_file_can_have_is_refused():
    crafted = Contents({bundle.INIT: b"", "\ud800": b""}).encode()
    assert "damaged" in refusal("INVALID_ARGUMENT", bundle.decode, crafted).message
