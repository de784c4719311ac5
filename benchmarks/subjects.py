"""What is measured. Each server has one worker, in front of the mock."""

import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import orjson

from benchmarks.agent import Wrong
from benchmarks.apis import chat
from benchmarks.apis.interface import KEY
from benchmarks.processes import ROOT, Server, free_port, serving
from llmguard_proxy.domain import Json

Started = AbstractAsyncContextManager[Server]

ADMIN_TOKEN = "for-this-benchmark"
SERVE = ("-m", "llmguard_proxy", "serve")
# The defaults would rightly stop a run of 2,000 steps.
RAISED_LIMITS = {"session_tokens": 10**12, "run_steps": 10**6}
# No run comes near these.
FAR_CAPS = {
    period: {"tokens": 10**12, "cost_usd": 10**6} for period in ("hourly", "daily", "monthly")
}

LITELLM = "litellm[proxy]==1.108.*"
LITELLM_VENV = ROOT / ".tools" / "litellm"
# What it would otherwise download as it starts.
LITELLM_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)

NGINX_CONF = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; client_max_body_size 64m; client_body_buffer_size 8m;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  upstream mock {{ server {upstream}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""


def mock(folder: Path) -> Started:
    port = free_port()
    return serving([sys.executable, "-m", "benchmarks.mock", port], port, folder)


def floor(upstream: str, folder: Path) -> Started:
    port = free_port()
    return serving([sys.executable, "-m", "benchmarks.floor", port, upstream], port, folder)


def proxy(
    upstream: str, folder: Path, settings: Json | None = None, start: Sequence[object] = SERVE
) -> Started:
    port = free_port()
    file, store = folder / f"{port}.yaml", {"url": str(folder / f"{port}.db")}
    own = {"limits": RAISED_LIMITS, "store": store, "admin": {"token": ADMIN_TOKEN}}
    file.write_bytes(orjson.dumps(own | (settings or {})))
    flags = ["--config", file, "--port", port, "--upstream", upstream]
    return serving([sys.executable, *start, *flags], port, folder)


def redis(folder: Path) -> Started:
    port = free_port()
    return serving([_program("redis-server"), "--bind", "127.0.0.1", "--port", port], port, folder)


def redis_url(server: Server) -> str:
    return server.url.replace("http:", "redis:")


@asynccontextmanager
async def on_redis(
    upstream: str, folder: Path, settings: Json | None = None, replicas: int = 1
) -> AsyncIterator[Server]:
    """Start replicas on a Redis of their own, which counts as a part of them."""
    async with redis(folder) as store, AsyncExitStack() as stack:
        shared = {"store": {"url": redis_url(store)}, **(settings or {})}
        servers = [
            await stack.enter_async_context(proxy(upstream, folder, shared))
            for _ in range(replicas)
        ]
        url, *other_urls = (server.url for server in servers)
        pids = tuple(pid for server in (*servers, store) for pid in server.pids)
        yield Server(url, pids, store.pids, tuple(other_urls))


def nginx(upstream: str, folder: Path) -> Started:
    port, file = free_port(), folder / "nginx.conf"
    file.write_text(NGINX_CONF.format(upstream=upstream.removeprefix("http://"), port=port))
    return serving([_program("nginx"), "-e", "stderr", "-p", folder, "-c", file], port, folder)


def litellm(upstream: str, folder: Path) -> Started:
    port, file = free_port(), folder / "litellm.yaml"
    model = {"model": f"openai/{chat.MODEL}", "api_base": f"{upstream}/v1", "api_key": KEY}
    settings = {
        "model_list": [{"model_name": chat.MODEL, "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {
            "master_key": KEY,
            "forward_client_headers_to_llm_api": True,  # for the cue
        },
    }
    file.write_bytes(orjson.dumps(settings))
    flags = ["--config", file, "--host", "127.0.0.1", "--port", port, "--telemetry", False]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL}
    env["LITELLM_MODE"] = "PRODUCTION"  # else it loads any .env file above its own folder
    return serving([_install_litellm(), *flags], port, folder, env)


def _install_litellm() -> Path:
    program = LITELLM_VENV / "bin" / "litellm"
    if not program.exists():
        print(f"Installing {LITELLM} in {LITELLM_VENV}", file=sys.stderr)
        uv = _program("uv")
        subprocess.run(
            [uv, "venv", "-q", "--clear", "-p", sys.executable, LITELLM_VENV], check=True
        )
        subprocess.run([uv, "pip", "install", "-q", "-p", LITELLM_VENV, LITELLM], check=True)
    return program


def _program(name: str) -> str:
    folders = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise Wrong(f"{name} is not installed; install it, or leave out what needs it (see --help).")


SUBJECTS: dict[str, Callable[[str, Path], Started]] = {
    "nginx": nginx,
    "floor": floor,
    "proxy": proxy,
    "redis": on_redis,
    "redis-caps": partial(on_redis, settings=FAR_CAPS),
    "replicas": partial(on_redis, replicas=2),
    "litellm": litellm,
}
ON_REDIS = ("redis", "redis-caps", "replicas")
GUARDED = ("proxy", *ON_REDIS)
