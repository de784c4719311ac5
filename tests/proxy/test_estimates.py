import json
from base64 import b64encode
from random import Random

import pytest

from llmguard_proxy.domain import CHARS_PER_TOKEN
from llmguard_proxy.proxy.estimates import BLOB_TOKENS, MIN_BLOB_BYTES, estimate_tokens

HOLDERS = {
    "a data URL": lambda blob: {"url": f"data:image/png;base64,{blob}"},
    "a data URL in text": lambda blob: {"text": f"![](data:image/png;base64,{blob}) and so on"},
    "a data field": lambda blob: {"data": blob},
}


def base64_of(size):
    return b64encode(Random(size).randbytes(size)).decode()[:size]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")], ids=["tight", "spaced"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_each_image_counts_alike_whatever_its_size_and_place(holder, separators):
    sizes = [100_000, MIN_BLOB_BYTES, MIN_BLOB_BYTES, 20_001]
    for words in range(0, 900, 7):
        parts = ["word " * words, *(HOLDERS[holder](base64_of(size)) for size in sizes)]
        plain = json.dumps(parts, separators=separators).encode()
        text_tokens = (len(plain) - sum(sizes)) // CHARS_PER_TOKEN
        assert estimate_tokens(plain) == text_tokens + len(sizes) * BLOB_TOKENS


def test_sealed_reasoning_and_small_images_count_as_text():
    parts = [{"encrypted_content": base64_of(100_000)}, {"data": base64_of(MIN_BLOB_BYTES - 1)}]
    plain = json.dumps(parts).encode()
    assert estimate_tokens(plain) == len(plain) // CHARS_PER_TOKEN


def test_what_follows_an_image_in_its_string_counts_as_text():
    text = f"![](data:image/png;base64,{base64_of(9000)}) {'x y ' * 300}{base64_of(66_000)}"
    plain = json.dumps(text).encode()
    assert estimate_tokens(plain) == (len(plain) - 9000) // CHARS_PER_TOKEN + BLOB_TOKENS
