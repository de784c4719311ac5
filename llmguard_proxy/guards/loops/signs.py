"""What a result says of itself: that it failed, or only "done".

Tools say so at the start or the end, so only the ends are read, in lower case.
"""

import re

from llmguard_proxy.domain import SIGNATURE
from llmguard_proxy.guards.loops.phrases import Phrases

END_CHARS = 300
# A harness may put a preamble before a subagent's report.
REPORT_CHARS = 2000
# Only a text this short is an acknowledgement for holding a word such as "set" or "added".
BRIEF_CHARS = 120

_ERROR_TRANSLATED = (
    r"[错錯][误誤]|失[败敗]|异常|エラー|오류|실패|ошибка|помилка|خطأ|त्रुटि|fehlgeschlagen"
    r"|\b(?:fehler|erreur|échec|erro(?:re)?|fout|błąd|hata|lỗi)\b"
)
_ERROR_IN_ENGLISH = "error|exception|failure|failed"
_PLURAL = r"(?:\(s\)|s)?"
_ERROR = rf"(?:(?:{_ERROR_IN_ENGLISH}){_PLURAL}|{_ERROR_TRANSLATED})"
_OK = "(?:ok|success)"
_EXIT = r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,4}"
LEFT = "(?:left|remain(?:ing)?|to go)"

FAILURE = Phrases(
    (
        "a label",
        rf"(?:{_ERROR_IN_ENGLISH}|fatal|panic){_PLURAL}(?:\\?\"? ?:|[>!\[]| ?[(\d])",
        "keyerror: 'a'",
    ),
    ("a line's first word", r"(?m:^)\W{0,3}(?:error|fatal|failed|fail|invalid)\b", "fail a.py"),
    (
        "an error and its place",
        r"\A\W*\w+ (?:validation errors? for|error (?:-\d|(?:on|at|in) (?:line|column|or near)))",
        "parse error on line 2",
    ),
    (
        "a crash",
        r"traceback \(|\berr(?:no\b|!)|segmentation fault|(?:connect|read) econn",
        "npm err! code 1",
    ),
    # Most statuses from 400 to 499 are left out, since an audit may set out to find them.
    (
        "an HTTP status",
        r'"(?:status(?:_?code)?|code)": ?"?(?:401|429|50\d)"?[,}\n]|\Ahttp/[\d.]+ (?:429|50\d)\b',
        '{"status": 401}',
    ),
    # "This cannot be undone" is a success, so these words need their context.
    (
        "an inability",
        r"(?:(?m:^)|[:>\"] ?)(?:can|could)(?: ?not|n?'t)\b|\b(?:failed|unable) to\b"
        r"|\bfailed with (?!.{0,20}404)",
        "ls: cannot access a",
    ),
    (
        "a refusal",
        r"(?:permission|access|connection|\bwas) (?:is )?(?:denied|refused)"
        r"|\b(?:forbidden|unauthori[sz]ed|unreachable)\b(?! (?!for )[a-z])"
        r"|\bnot (?:permitted|allowed|recognized|a valid)\b",
        "permission denied",
    ),
    (
        "a server's trouble",
        r"connection reset|(?:service|temporarily) unavailable|limit exceeded|rate limit reached"
        r"|\b(?:timed out|bad (?:gateway|request)|server error|too many requests)\b",
        "502 bad gateway",
    ),
    (
        "a bad call",
        r"\bcommand not found\b|\bno such (?:file|tool)"
        r"|\b(?:tool|function)\b[^\n]{0,70}\bnot (?:found|available|exist)"
        r"|\b(?:unknown|invalid|unsupported) "
        r"(?:tool|call|command|function|action|argument|option|syntax)",
        "zip: command not found",
    ),
    ("an exit status", rf"{_EXIT}(?:[2-9]|1\d)", "exit code 127"),
    ("a flag", rf"\b{_OK}\\?[\"']: ?false|\bis_?error\\?[\"']: ?true", '{"ok": false}'),
    (
        "other languages",
        rf"{_ERROR_TRANSLATED}|无法|拒绝|拒否|не удалось|отказано|verweigert|denegado|no se pudo",
        "zugriff verweigert",
    ),
)
# These name an error only to say that there was none.
NO_FAILURE = Phrases(
    (
        "none before",
        r"(?:\b(?:no|0|zero|without|keine?|ohne|aucune?|sans|sin|sem|nenhum|senza|nessun|geen) "
        rf"|没有|无|未发现|(?<!\d)0 ?[个件]?){_ERROR}",
        "0 errors",
    ),
    (
        "none after",
        rf"{_ERROR}(?:数?\\?[\"']? ?[:=：]? {{0,9}}(?:0(?![\dx]|\.\d)|なし|はありません|없|yok)"
        r"|\\?[\"']? ?[:=：] ?(?:[(<]?(?:null|none|nil|false|undefined|empty|keine|нет|n/a)\b"
        r"(?! \w)|\[\]|\{\}|''|\\?\"\\?\"))",
        '{"error": null}',
    ),
    ("an empty tag", r"<errors?>\s{0,9}</errors?>", "<error></error>"),
    ("a warning", r"\bwarn(?:ing)?:[^\n]*", "warning: could not set locale"),
)
SUCCESS = Phrases(
    ("an exit status", rf"{_EXIT}0\b", "exit code: 0"),
    ("a flag", rf'"{_OK}\\?": ?true|"status\\?": ?\\?"{_OK}', 'a "ok": true'),
    ("the first word", rf"\A\W*(?:{_OK}|done|saved)\b(?!\W{{1,5}}false)", "saved a.py"),
    ("a report", r"\bsuccessfully\b|\bhas been (?:updated|edited)", "a.py has been edited"),
)
# These errors are a true answer, and not a refusal.
NEGATIVE = Phrases(
    (
        "nothing there",
        r"(?<!command )not found|no such|n[o']t (?:exist|find)|no match|no results|\b404\b",
        "no such user",
    ),
    ("there already", r"already", "the table already exists"),
    ("a failing test", r"\d (?:tests? )?fail|\bfail\b|assertion", "2 tests failed"),
    (
        "other languages",
        r"不存在|未找到|找不到|見つかりません|не найден|nicht gefunden|introuvable"
        r"|n(?:o|ão) encontrad|non trovat|찾을 수 없",
        "nicht gefunden",
    ),
)
ACKNOWLEDGEMENT = Phrases(
    (
        "a word of assent",
        r"(?<![\w/.])(?:ok|okay|done|true|yes|pass|success\w*|sent|written|set|clean|valid"
        r"|no output)(?![\w/])",
        "mail sent",
    ),
    (
        "a past tense",
        r"(?<![\w/.])(?!failed|matched|returned|exceeded|limited)\w{2,20}ed(?![\w/])",
        "ticket closed",
    ),
    ("a status or no word", r"\A\W*(?:20\d\W*)?\Z", "204"),
    (
        "other languages",
        r"成功|完成|完了|已|しました|완료|성공|готово|успешно|erledigt|erfolgreich|succès|éxito|sucesso",
        "erledigt",
    ),
)
_FORBIDDEN = re.compile(r"\b403\b|forbidden|access ?denied")
_BACKLOG = re.compile(rf"\d (?:\w+ ){{0,2}}{LEFT}|{LEFT}\W{{1,4}}\d")
# Status 1 with nothing to say is how grep, diff and test answer "no".
_BARE_NO = re.compile(
    rf"(?:\W*error)?\W*(?:(?:command|process) (?:failed with )?)?{_EXIT}1"
    r"(?:\W*(?:error|returncode|output))*\W*"
)
_BARE_FLAG = re.compile(r"\W*(?:error\W*)?")


def says_failure(text: str, flagged: bool = False) -> bool:
    text = ends(text)
    if is_bare_no(text):
        return False
    if flagged:
        return not _BARE_FLAG.fullmatch(text[:40])
    return (
        FAILURE.found_in(text)
        and not SUCCESS.found_in(text)
        and FAILURE.found_in(NO_FAILURE.pattern.sub("", text))
    )


def is_bare_no(text: str) -> bool:
    return len(text) <= BRIEF_CHARS and _BARE_NO.fullmatch(text.lower()) is not None


def is_forbidden(text: str) -> bool:
    """Tell whether an error bars one resource, as opposed to the caller: the next may be open."""
    return _FORBIDDEN.search(ends(text)) is not None


def counts_what_is_left(text: str) -> bool:
    return _BACKLOG.search(ends(text)) is not None


def is_negative_answer(text: str) -> bool:
    return NEGATIVE.found_in(ends(text))


def only_acknowledges(text: str) -> bool:
    """Tell whether the text only says "done", as many different jobs may."""
    if len(text) > END_CHARS:
        return False
    text = text.lower().strip()
    if not text or SUCCESS.found_in(text) or NO_FAILURE.found_in(text):
        return True
    return len(text) <= BRIEF_CHARS and ACKNOWLEDGEMENT.found_in(text)


def holds_our_stop(text: str) -> bool:
    """Tell whether the text quotes the proxy's stop, as a stopped subagent's report does."""
    return text.find(f"{SIGNATURE} Stopped:", 0, REPORT_CHARS) >= 0


def ends(text: str) -> str:
    """Return the start and the end of the text, in lower case."""
    if len(text) > 2 * END_CHARS:
        text = f"{text[:END_CHARS]}\0{text[-END_CHARS:]}"
    return text.lower()
