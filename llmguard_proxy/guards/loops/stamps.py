"""Learn the stamps that a harness puts on every result, such as a nonce or a meter.

A margin's shape is its text with figures and ids blanked. A shape that comes with every result,
and with a new value after unrelated calls, says nothing about any of them.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.guards.loops.evidence import Evidence, Stamp
from llmguard_proxy.guards.loops.fingerprints import HASH_CHARS, CallFingerprint, hash_text
from llmguard_proxy.guards.loops.margins import (
    PROGRESS,
    RANDOM_ID,
    Margin,
    first_lines,
    inline_margins,
    last_lines,
    rewrite,
)

# A shape is a stamp once it has had a new value after this many unrelated calls.
LESSONS = 3
# A stamp is forgotten after this many steps in a row without it.
ABSENCES = 3
KEPT = 6
# Beside less text than this, a figure may be what the call asked for.
BODY_CHARS = 80

# A word with a figure in it, or a long one with more consonants in a row than words have.
_VALUE = re.compile(
    r"(?<![a-z0-9#])(?:[a-z]*+[\d#]|(?=[a-z]{8})[a-z]{0,60}?[b-df-hj-np-tv-z]{5})"
    r"[a-z0-9#]*+(?:[.,-][a-z0-9#]++)*+"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Sighting(Struct):
    """A margin that may be a stamp. Each field is a hash."""

    shape: str
    value: str
    source: str  # what must differ between the results that teach it


def without_stamps(
    evidence: Evidence, call: CallFingerprint, text: str
) -> tuple[str, list[Sighting]]:
    """Return a masked result with the learned stamps blanked, and what may be stamps in it."""
    known = {stamp.shape: stamp for stamp in evidence.stamps}
    sightings: list[Sighting] = []
    blanked = []
    for shape, (margin, *others) in _by_shape(text).items():
        if len(sightings) >= KEPT and shape not in known:
            continue  # There is no room to follow another.
        # A shape that one result has with several values is a row of a list.
        if any(other.text != margin.text for other in others) or PROGRESS.found_in(margin.text):
            continue
        sightings.append(Sighting(shape, hash_text(margin.text), _source(call, margin, text)))
        if shape in known and _is_learned(known[shape]):
            blanked += [margin, *others]
    if blanked and call.role != "takes":
        text = rewrite(text, blanked, lambda margin: _shape(margin.text))
    return text, sightings


def _by_shape(text: str) -> dict[str, list[Margin]]:
    """Group the margins by their hashed shapes, those nearest to an end first."""
    lines = [m for m in (*last_lines(text), *first_lines(text)) if not _is_log_line(m, text)]
    margins = inline_margins(text) + lines
    margins.sort(key=lambda margin: min(margin.start, len(text) - margin.start - len(margin.text)))
    found: dict[str, list[Margin]] = {}
    for margin in margins:
        found.setdefault(hash_text(_shape(margin.text)), []).append(margin)
    return found


def _is_log_line(margin: Margin, text: str) -> bool:
    """Tell whether the line opens with a date, as the line beside it does."""
    date = _DATE.match(margin.text)
    if date is None or margin.set_apart:
        return False
    above = text.rfind("\n", 0, max(0, margin.start - 1)) + 1
    return text.startswith(date[0], above if margin.start else len(margin.text) + 1)


def learn_stamps(evidence: Evidence, sightings: Sequence[Sighting]) -> None:
    """Count one step's sightings, and forget the shapes that it lacks."""
    seen = {sighting.shape: sighting for sighting in sightings}
    kept = []
    for stamp in evidence.stamps:
        if sighting := seen.pop(stamp.shape, None):
            is_lesson = sighting.value != stamp.value and sighting.source not in stamp.sources
            if is_lesson and not _is_learned(stamp):
                stamp.sources += sighting.source
            stamp.value, stamp.absent = sighting.value, 0
        else:
            stamp.absent += 1
        if stamp.absent < (ABSENCES if _is_learned(stamp) else 1):
            kept.append(stamp)
    new = [Stamp(each.shape, each.value, each.source) for each in seen.values()]
    evidence.stamps = (kept + new)[:KEPT]


def _is_learned(stamp: Stamp) -> bool:
    return len(stamp.sources) >= LESSONS * HASH_CHARS


def _shape(text: str) -> str:
    return _VALUE.sub("#", text)


def _source(call: CallFingerprint, margin: Margin, text: str) -> str:
    """Name where a margin came from, so that related calls teach only once.

    One tool's readings of three sensors share a shape too, and the figure is their news. So a plain
    figure must come from other tools or with results of other lengths, unless it is set apart.
    """
    beside_a_body = len(text) - len(margin.text) >= BODY_CHARS
    if margin.set_apart and beside_a_body:
        return call.call
    if (margin.set_apart or not margin.inline or beside_a_body) and RANDOM_ID.search(margin.text):
        return call.call
    return hash_text(f"{call.name} {text.count(chr(10))}")
