"""The proxy in the network settings of macOS or Windows, as variables.

Python looks at those settings only while no variable ends in `_proxy`. So whatever sets NO_PROXY
has to spell the system's proxy out too.
"""

import os
import re
import subprocess
import sys
import urllib.request
from collections.abc import Mapping

SCUTIL = "/usr/sbin/scutil"
WINDOWS_KEY = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"
# The start of an IPv4 address, as in 169.254/16 on macOS and 10.* on Windows.
NETWORK = re.compile(r"(\d+(?:\.\d+){0,3})(?:/(\d+)|(?:\.\*)+)")
HOST = re.compile(r"[\w.:-]+")


def system_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """Give the variables that name the system's proxy, unless `variables` already hide it."""
    if _names_a_proxy(variables) or _names_a_proxy(os.environ):
        return {}
    found = urllib.request.getproxies()
    proxies: dict[str, str] = {
        scheme: found[scheme] for scheme in ("http", "https") if scheme in found
    }
    if not proxies:
        return {}
    direct = ["localhost", "127.0.0.1", "::1", *filter(None, map(_as_no_proxy, _exceptions()))]
    proxies["no"] = ",".join(dict.fromkeys(direct))
    return {f"{name.upper()}_PROXY": value for name, value in proxies.items()}


def _names_a_proxy(variables: Mapping[str, str]) -> bool:
    return any(value and name.lower().endswith("_proxy") for name, value in variables.items())


def _exceptions() -> list[str]:
    """List the hosts that the system's settings reach directly."""
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_CURRENT_USER, WINDOWS_KEY) as key:
                return str(winreg.QueryValueEx(key, "ProxyOverride")[0]).split(";")
        except FileNotFoundError:
            return []
    shown = subprocess.run([SCUTIL, "--proxy"], capture_output=True, text=True).stdout
    listed = shown.partition("ExceptionsList")[2].partition("}")[0]
    return re.findall(r"^\s*\d+ : (.*)$", listed, re.MULTILINE)


def _as_no_proxy(exception: str) -> str | None:
    """Spell an exception as NO_PROXY does. None for one that it cannot hold, such as `<local>`."""
    exception = exception.strip()
    if found := NETWORK.fullmatch(exception):
        parts = found[1].split(".")
        return f"{'.'.join([*parts, '0', '0', '0'][:4])}/{found[2] or 8 * len(parts)}"
    exception = exception.removeprefix("*")
    return exception if HOST.fullmatch(exception) else None
