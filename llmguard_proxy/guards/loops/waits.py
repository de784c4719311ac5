"""Tell a deliberate wait from a call that only has a word of waiting in it."""

import re

from llmguard_proxy.guards.loops import signs
from llmguard_proxy.guards.loops.evidence import Kind
from llmguard_proxy.guards.loops.fingerprints import split_words
from llmguard_proxy.guards.loops.pairs import Pair
from llmguard_proxy.guards.loops.phrases import Phrases

# An API's description of a job may be long, with its status anywhere.
RECORD_CHARS = 8000

# These keep a word out of the tables when it is negated, or part of a name or a path.
_ALONE = r"(?<![a-z_/-])(?<!\w\.)(?<!::)(?<!\b0 )(?<!\bno )(?<!not )"
_WHOLE = r"(?![\w/=-]|\.\w|\(\)|\"?: ?0)"
_QUEUED = r"(?:pending|queued|waiting|in[ _-]?(?:progress|(?:the )?queue)|ongoing|underway)"
_BUSY = (
    "(?:runn|process|build|start|deploy|provision|creat|initiali[sz]|load|compil|install|index"
    "|render|work)ing|busy"
)
_IS = r"[\\\"']{0,2} ?[:>] {0,20}[\\\"']{0,2}"
# These end in "ing" too, but name an outcome or a type.
_NO_WORK = "(?:fail|miss|pass|warn|noth|str)ing"
_MISSING = "n[o']t (?:found|exist)(?! yet)"
_OVER = "done|ready|finished|completed?"
_NOT_YET = f"not (?:yet|started|{_OVER})"
_JOB = "process|job|task|operation"
_HANDLE = rf"(?:{_JOB}|session|shell|terminal|agent|run|handle|p?id)"

PENDING = Phrases(
    # "The waiting room" describes a thing, and "waiting for a runner" reports on work.
    (
        "in a queue",
        rf"(?<!\bthe )(?<!\ba ){_ALONE}{_QUEUED}{_WHOLE}|_in_progress\b(?<!test_in_progress)",
        "job 7 queued",
    ),
    (
        "at work",
        rf"(?<!\b0 )(?<!not )(?<![_/])(?<!net)(?:{_BUSY})"
        r"(?= ?(?:$|[\n\\\"',;<()\]…]|\.(?!\w)|\d+ ?%)|  | (?:with|in|for) )"
        rf"|\b(?:is|currently) (?:(?:up|down)?(?:{_BUSY})|being)\b|(?:start|warm|spinn|boot)ing up",
        "web 0/1 containercreating",
    ),
    ("trailing off", r"ing(?:\.\.\.|…)\W{0,3}$", "brewing..."),
    (
        "not yet",
        rf"\bstill \w{{1,20}}ing\b|\b{_NOT_YET}\b"
        r"|\byet\W{0,3}$|\bno new (?:output|messages|events|data|logs|lines)",
        "the export is not ready",
    ),
    (
        "come back",
        r"please wait|(?:try|check) (?:again|back) (?:later|in|soon|shortly)|retry.after"
        r"|202 accepted",
        "check back soon",
    ),
    (
        "a measure of progress",
        rf"\beta\b|\d ?(?:s|sec|seconds|min|minutes) {signs.LEFT}"
        r"|progress\W{1,4}\d\d?\b|\b\d\d? ?% (?:complete|done)",
        "45% complete",
    ),
    (
        "other languages",
        r"[进進运運执執処处處实実构生部][行理建成署]中|[正仍]在\w|排队|等待|待機"
        r"|未完[成了]|请稍|お待ち|(?:진행|실행|처리) ?중|대기|выполня|ожида|обрабатыва"
        r"|в (?:процессе|очереди)|läuft|ausstehend|wird \w{0,3}arbeitet|in bearbeitung|\bwarte[nt]"
        r"|noch nicht|pas encore|\ben (?:cours|attente|curso|proceso|progreso|cola|ejecución)"
        r"|pendi?ente|(?:aún|todavía) no|ainda não|em (?:andamento|execução)|aguard|proces+ando"
        r"|in (?:corso|attesa|esecuzione)|bezig|w toku|devam ediyor|bekl[ei]|đang |sedang |قيد ",
        "estado: en proceso",
    ),
)
# These report on a job so plainly that they count beside an error.
STATUS = Phrases(
    (
        "a status",
        rf"(?:status|state|phase){_IS}(?:\w{{0,20}}{_QUEUED}|submitted|scheduled|started"
        rf"|(?!{_NO_WORK})[a-z_]{{1,20}}ing)\b",
        '"state": "draining"',
    ),
    (
        "a flag",
        rf"(?:\b|is_?)(?:{_OVER})\\?[\"']?: ?false",
        "done: false",
    ),
    ("a table's cell", rf"(?:\t|\w  ){_QUEUED}(?:\t|  )", "build\tpending\t0"),
    (
        "a live process",
        r"(?m:^)\W?(?:the )?(?:process|\w+ (?:\d+ )?(?:is )?still) running\b",
        "process running",
    ),
)
# These say that there is nothing to wait for.
GONE = Phrases(
    (
        "the job is missing",
        rf"\b{_HANDLE}\b[^\n]{{0,50}}(?:{_MISSING}|no longer)"
        r"|\A\W*not found\W*\Z",
        "job b7 not found",
    ),
    (
        "no such job",
        rf"\b(?:no such|unknown|invalid) {_HANDLE}\b"
        rf"|\bno (?:\w+ )?{_HANDLE} (?:found )?(?:for|with) ",
        "no session found for b7",
    ),
)
# A state that is written like a name, such as "Wyoming", may be part of an address.
_NAMED_STATE = re.compile(rf"[Ss]tate{_IS}(?!(?i:{_BUSY}))[A-Z][a-z]{{1,20}}ing\b")
# A state in any case is part of an address if it comes right after a city.
_ADDRESS = re.compile(rf"(?i)city{_IS}[^:]{{1,60}}state{_IS}(?!{_BUSY}|{_QUEUED})")
# These match the headings of a table with a column for the status, and a cell below that shows
# work: a word in "ing", none ready of several, or a batch scheduler's code.
_HEADINGS = re.compile(
    r"(?m)^[A-Z][^a-z\n]{0,120}\s(?:ST(?:AT(?:US|E)?)?|PHASE)\b[^a-z\n]{0,120}\n"
)
_CELL_AT_WORK = re.compile(
    rf"[ \t](?:(?!(?i:{_NO_WORK}))[A-Z][A-Za-z]{{1,30}}(?i:ing)|0/\d+|PD|R|PEND|RUN)(?!\S)"
)
# A test runner calls the tests that it skipped "pending".
_SKIPPED = re.compile(r"\d (?:example|spec|passing)(?s:.{0,60}?)\d pending(?! (?!spec)\w)")
_HAS_STATUS = re.compile(rf"\b(?:{_JOB}|cluster|instance|vm|status|progress|{_BUSY})s?\b")
_OF_A_PROCESS = re.compile(r"\b(?:process|new output)\b")
_TIMEOUT = re.compile(r"timed? ?out|deadline")
_NOT_UP = re.compile(rf"connect|unavailable|unreachable|not visible|{_NOT_YET}")
_NOT_FOUND = re.compile(_MISSING)
# A title says nothing of a job's state. Nor does the name of a test after its cross.
_TITLE = re.compile(r'"(?:title|name|subject)": ?"[^"]*+"|[✕✗✘][^\n,;|]*+')


def is_waiting(pair: Pair) -> bool:
    """Tell whether the call waits on purpose. A failure is no wait, unless the call sleeps."""
    if pair.call.role == "waits":
        return pair.call.waiting == "sleeps" or not _is_in_vain(pair)
    # A message that is "queued", a plan "in progress" or a hook's "not finished" is no wait.
    if pair.kind is Kind.NEW or pair.only_urges or pair.call.echoes or pair.call.role == "thinks":
        return False
    if pair.call.role == "sends" and not _OF_A_PROCESS.search(signs.ends(pair.result.text)):
        return False
    return _reports_status(pair) if pair.failed else says_pending(pair)


def says_pending(pair: Pair) -> bool:
    ends = _SKIPPED.sub("", _TITLE.sub("", signs.ends(pair.result.text)))
    return PENDING.found_in(ends) or _reports_status(pair)


def _reports_status(pair: Pair) -> bool:
    """Tell whether the result has a status of unfinished work.

    A state written like a name is one only if the tool or the record speaks of a job or the like.
    """
    record = pair.result.text[:RECORD_CHARS]
    if (headings := _HEADINGS.search(record)) and _CELL_AT_WORK.search(record, headings.end()):
        return True
    unnamed = _NAMED_STATE.sub("", _ADDRESS.sub("", record))
    if unnamed != record and not _speaks_of_a_job(pair.call.name, record):
        record = unnamed
    return STATUS.found_in(record.lower())


def _speaks_of_a_job(tool: str, record: str) -> bool:
    """Beside an address, a field named "status" is the customer's or the shop's."""
    found = set(_HAS_STATUS.findall(split_words(f"{tool} {record}")))
    return bool(found - {"status"} if _ADDRESS.search(record) else found)


def _is_in_vain(pair: Pair) -> bool:
    """Tell whether the call that waits has itself failed. An error further down is the job's."""
    text = pair.result.text
    if _TIMEOUT.search(signs.ends(text)) or _reports_status(pair):
        return False
    opening = text.lstrip()[: signs.END_CHARS].partition("\n")[0].lower()
    is_brief = len(text) <= signs.END_CHARS
    if is_brief and GONE.found_in(opening):
        return True
    failed = signs.says_failure(opening, pair.result.failed)
    if pair.call.waiting == "polls":
        return failed or (is_brief and bool(_NOT_FOUND.search(opening)))
    # What is missing or out of reach may be the very thing that is awaited.
    return failed and not signs.is_negative_answer(text) and not _NOT_UP.search(opening)
