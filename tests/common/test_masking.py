import json
import shlex
import textwrap
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._common.masking import MASKED, Mask, union

SECRET = "sk/0123456789'\"\u00e9 abcdefghij"


@pytest.mark.parametrize(
    "spell", [str, repr, json.dumps, urllib.parse.quote_plus, lambda text: repr(text.encode())]
)
def test_a_secret_is_masked_in_each_usual_spelling(spell):
    masked = Mask([SECRET])(f"before {spell(SECRET)} after")
    assert masked.removeprefix("before ").removesuffix(" after").strip("b'\"") == MASKED


def test_a_secret_that_a_message_has_cut_short_is_still_masked():
    assert (
        Mask([SECRET])(f"{SECRET[:14]}... and ...{SECRET[-12:]}") == f"{MASKED}... and ...{MASKED}"
    )


def test_a_key_of_several_lines_is_masked_when_it_is_printed_indented():
    key = "MIIEvQIBADANBgkqhkiG\n9w0BAQEFAASCBKcwggSj"
    assert Mask([key])(textwrap.indent(key, "> ")).replace(MASKED, "").split() == [">", ">"]


def test_other_text_and_the_keys_of_a_document_stay_as_they_are():
    document = {"pin": ["pin", b"a pin", 3, None], "sk/012": "sk/012"}
    masked = {"pin": [MASKED, b"a " + MASKED.encode(), 3, None], "sk/012": "sk/012"}
    assert Mask(["pin", SECRET, ""])(document) == masked


@given(st.lists(st.sampled_from([SECRET, "abab", "s", "sk/", "\n", "x"])), st.data())
def test_a_stream_is_masked_wherever_its_chunks_end(pieces, data):
    mask, output = Mask([SECRET, "abab"]), "-".join(pieces).encode()
    rest, written, held = output, b"", b""
    while rest:
        size = data.draw(st.integers(1, len(rest)))
        ready, held = mask.split(held + rest[:size])
        written, rest = written + ready, rest[size:]
    assert written + mask(held) == mask(output)
    assert held == b"" or not output.endswith((b"x", b"\n"))


@pytest.mark.parametrize(
    "spell", [urllib.parse.quote, shlex.quote, ascii, lambda text: repr(f'"{text}"')]
)
def test_a_short_password_is_masked_in_a_path_a_command_line_and_a_quotation(spell):
    password = "it's/\u00e9+"
    assert Mask([password])(spell(password)).strip("'\"") == MASKED


def test_the_beginning_of_a_long_text_shows_no_part_of_a_secret_wherever_the_cut_falls():
    secret = "ZYXWVUTSRQPONMLKJIHG"
    mask, text = Mask([secret]), f"{'.' * 30}{secret}.{secret}{'.' * 30}"
    for characters in range(20, len(text)):
        shown = mask.beginning_of(text, characters)
        assert (set(shown) & set(secret), shown[-1]) == (set(), "…")
    assert mask.beginning_of(text, len(text)) == mask(text)


def test_a_union_masks_a_secret_that_has_another_masks_secret_in_it():
    masks = Mask(["deploy-bot"]), Mask(["deploy-bot:Zq8xPw31"])
    assert union(*masks)("-u deploy-bot:Zq8xPw31") == "-u ********"
    assert union(*masks)(b"deploy-bot") == b"********"
