import pytest

from llmguard_proxy.dialects import wire
from llmguard_proxy.dialects.interface import UnknownShape


@pytest.mark.parametrize(
    "value",
    [
        '"cut in mid-emoji \\ud83d"',
        '"世界"',
        "NaN",
        "-Infinity",
        "123456789012345678901234567890",
        "-9223372036854775809",
        '[NaN,18446744073709551616,"\\udc00é",0.1]',
        "[" * 500 + "]" * 500,
    ],
    ids=lambda value: value[:30],
)
def test_a_changed_body_keeps_its_values_and_key_order(value):
    body = wire.loads(f'{{"z": {value}, "a": 1}}'.encode())
    body["added"] = True
    assert wire.dumps(body).decode() == f'{{"z":{value},"a":1,"added":true}}'


def test_a_byte_order_mark_is_read_past():
    assert wire.loads(b'\xef\xbb\xbf{"a": 1}') == {"a": 1}


@pytest.mark.parametrize(
    "raw",
    [
        *(b"", b"{", b"[]", b"null", b"7", b'{"a": "\xff"}', b"{} {}"),
        b'{"a":' + b"9" * 5000 + b"}",
        b'{"a":' + b"[" * 1_000_000,
        b'{"b":NaN,"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=lambda raw: repr(raw[:16]),
)
def test_what_is_no_json_object_is_an_unknown_shape(raw):
    with pytest.raises(UnknownShape):
        wire.loads(raw)


@pytest.mark.parametrize("odd", [1e16, 2**70, "\ud83d"], ids=ascii)
def test_a_long_text_has_the_same_canonical_spelling_as_a_short_one(odd):
    text = "".join(map(chr, range(300))) + "\u2028🙂"
    times = wire.LONG_TEXT_CHARS // len(text) + 1
    short, long = (wire.canonical({"z": [text * n], "a": odd}) for n in (1, times))
    spelled = wire.canonical(text)[1:-1]
    assert long.split(spelled * times) == short.split(spelled)
