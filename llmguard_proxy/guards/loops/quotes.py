"""See through an error that quotes the call's own arguments, and so differs with each call."""

import re

from llmguard_proxy.guards.loops.fingerprints import CallFingerprint, hash_text

ERROR_CHARS = 4000

_ARGUMENTS = (
    r"\b(?:arguments?|(?:kw)?args|param(?:eter)?s|input(?:_value)?|received|you sent|called with)\b"
)
_ABOUT_ARGUMENTS = re.compile(rf"{_ARGUMENTS}|validation")
_ALL_ARGUMENTS = re.compile(rf"({_ARGUMENTS}[^{{\n]{{0,30}}\s?)\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}}")
# A quotation stands between quotes, in brackets, or after a colon or an equals sign.
# Each pattern begins with a literal, which is quick to find.
_QUOTATIONS = [
    re.compile(pattern)
    for pattern in (
        r'(")([^"\n]++)(?=")',
        r"(')([^'\n]++)(?=')",
        r"(`)([^`\n]++)(?=`)",
        r"(\()([^()\[\]\n]++)",
        r"(\[)([^()\[\]\n]++)",
        r"(: )([^:=\n]+)(?<!\])",
        r"(: )([^:=()\n]++)(?=\))",
        r"(=)([^:=\n]++)",
    )
]


def without_quotes(error: str, call: CallFingerprint) -> str:
    """Mask the arguments in a masked error.

    A single word, such as a path or an address, stays unless the error is about the arguments:
    otherwise it names the thing that is wrong, and the next one may be right.
    """
    if len(error) > ERROR_CHARS:
        return error

    def masked(found: re.Match[str]) -> str:
        opener, quoted = found.groups()
        is_argument = hash_text(quoted) in call.values and (
            " " in quoted or _ABOUT_ARGUMENTS.search(error)
        )
        return f"{opener}#" if is_argument else found[0]

    unquoted = _ALL_ARGUMENTS.sub(r"\1#", error) if "{" in error else error
    for pattern in _QUOTATIONS:
        unquoted = pattern.sub(masked, unquoted)
    return unquoted
