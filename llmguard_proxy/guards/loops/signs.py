"""What a result says of itself: that it failed, that work is pending, or only "done".

Tools say so at the start or the end, so only the ends are read.
"""

import re

from llmguard_proxy.domain import SIGNATURE

END_CHARS = 300
# A harness may put a preamble before a subagent's report.
REPORT_CHARS = 2000

_FAILURE = re.compile(
    r"(?:error|exception|fatal|panic|failure|failed)(?:\(s\)|s)?(?:\\?\"? ?:|[>!\[]| ?[(\d])"
    r"|(?m:^)\W{0,3}(?:error|fatal|failed|fail|invalid)\b|traceback \(|\berrno\b|\berr!"
    # "This cannot be undone" and "application rejected" are successes, so these need their context.
    r"|(?:(?m:^)|[:>\"] ?)(?:cannot|can't|could not|couldn't)\b|\b(?:failed|unable) to\b"
    r"|(?:permission|access) (?:is )?denied|connection (?:refused|reset)|service unavailable"
    r"|\b(?:forbidden|unauthori[sz]ed|unreachable|timed out|command not found|limit exceeded)\b"
    r"|\bnot (?:permitted|allowed|recognized|a valid)\b|\bno such (?:file|tool)"
    r"|\b(?:tool|function)\b[^\n]{0,70}\bnot (?:found|available|exist)"
    r"|\b(?:unknown|invalid) (?:tool|command|function|action|argument|option|syntax)"
    r"|(?:exit|exited with|return)[ _]?(?:code|status)\W{1,4}(?:[2-9]|1\d)"
    r"|错误|錯誤|失败|失敗|无法|拒绝|异常|エラー|오류|실패|ошибка|не удалось|отказано"
    r"|\b(?:fehler|erreur|errore|erro)\b|fehlgeschlagen|échec|denegado"
)
# A clean report names what it did not find.
_NO_FAILURE = re.compile(
    r"\b(?:no|0|zero|without) (?:errors?|failures?|failed)\b"
    r"|(?:errors?|failures?|failed|exception)\\?\"? ?[:=] ?"
    r"(?:0\b|null|none|false|\[\]|\{\}|\\?\"\\?\")"
    r"|(?:没有|无|未发现|0 ?个?)(?:错误|失败|异常)|(?:错误|失败|异常)数?[:：] ?0"
    r"|エラー(?:なし|はありません)"
    r"|keine fehler|0 fehler|aucune erreur|0 erreur|nenhum erro|nessun errore|오류 없"
)
_SUCCESS = re.compile(
    r"(?:exit|exited with|return)[ _]?(?:code|status)\W{1,4}0\b"
    r"|\"(?:ok|success)\\?\": ?true|\"status\\?\": ?\\?\"(?:ok|success)"
    r"|\A\W*(?:ok|done|saved|success)\b|\bsuccessfully\b|\bhas been (?:updated|edited)"
)
# Status 1 with nothing to say is how grep, diff and test answer "no".
_BARE_NO = re.compile(r"\W*(?:error\W*)?(?:exit code\W*1\W*)?")
_ABSENT = re.compile(
    r"(?<!command )not found|no such|not exist|n't exist|not find|n't find|no match|no results"
    r"|\b404\b|already|不存在|未找到|找不到|見つかりません|не найден|nicht gefunden|introuvable"
)

_AT_WORK = (
    "running|processing|building|starting|deploying|provisioning|creating|initiali[sz]ing"
    "|loading|compiling|installing|indexing|rendering|uploading|downloading|working|busy"
)
_PENDING = re.compile(
    r"(?<!\b0 )(?<!\bno )(?<!not )\b(?:pending|queued|waiting|in[ _-]?progress)\b(?!\"?: ?0)"
    rf"|(?<!\b0 )(?<!not )(?:{_AT_WORK})(?= ?(?:$|[\n\\\"'.,;<(…]|\d+ ?%)|  | (?:with|in|for) )"
    r"|\bstill \w{1,20}ing\b|\bnot (?:yet )?(?:ready|finished|done|completed?|started)\b"
    r"|\bnot yet\b|\bno new (?:output|messages|events|data)"
    r"|please wait|try again (?:later|in)|retry.after"
    r"|\beta\b|\d ?(?:s|sec|seconds|min|minutes) (?:left|remaining)"
    r"|[进運运执処处实実][行理]中|排队|等待|尚未完成|请稍|진행 중|대기|실행 중|выполняется|ожида"
    r"|в процессе|läuft|ausstehend|in bearbeitung|en cours|en attente|en curso|pendiente"
    r"|em andamento|pendente|in corso"
)
_ACKNOWLEDGEMENT = re.compile(
    r"(?<![\w/.])(?:ok|okay|done|true|yes|pass|success\w*|succeeded"
    r"|sent|written|set|clean|valid|no output"
    r"|(?!failed|matched|returned|exceeded|limited)\w{2,20}ed)(?![\w/])|成功|完成|完了|已"
)


def says_failure(text: str, flagged: bool = False) -> bool:
    ends = _ends(text)
    if flagged:
        return not _BARE_NO.fullmatch(ends[:40])
    return bool(
        not _SUCCESS.search(ends)
        and _FAILURE.search(ends)
        and _FAILURE.search(_NO_FAILURE.sub("", ends))
    )


def says_absent(text: str) -> bool:
    return bool(_ABSENT.search(_ends(text)))


def says_pending(text: str) -> bool:
    return bool(_PENDING.search(_ends(text)))


def only_acknowledges(text: str) -> bool:
    """The answer that different jobs share when each went well."""
    if len(text) > END_CHARS:
        return False
    text = text.lower()
    return not text.strip() or any(
        pattern.search(text) for pattern in (_ACKNOWLEDGEMENT, _SUCCESS, _NO_FAILURE)
    )


def holds_our_stop(text: str) -> bool:
    """A subagent that the proxy stopped hands the stop's text to its parent."""
    return text.find(f"{SIGNATURE} Stopped:", 0, REPORT_CHARS) >= 0


def _ends(text: str) -> str:
    if len(text) > 2 * END_CHARS:
        text = f"{text[:END_CHARS]}\0{text[-END_CHARS:]}"
    return text.lower()
