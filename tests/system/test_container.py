"""What can be checked of the image and the compose file with no container engine."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from llmguard_proxy.config import keys
from tests.support import ROOT, program
from tests.support.proxies import Proxy, eventually

IMAGE_FOLDERS = re.compile(r"(?<![\w/])(/opt/llmguard|/state|/config|/src)\b")
# Taken before the fixtures hide the user's settings, which pip needs to find its index.
OUTSIDE = dict(os.environ)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_dockerfile_passes_hadolint():
    run(program("hadolint"), "Dockerfile", cwd=ROOT)


def compose(*flags):
    command = [program("docker-compose"), *flags, "config", "--format=json"]
    return json.loads(run(*command, cwd=ROOT))["services"]


def test_compose_has_redis_as_an_option_and_listens_only_on_loopback(monkeypatch):
    assert set(compose()) == {"proxy", "prometheus", "grafana"}
    monkeypatch.setenv("LLMGUARD_STORE__URL", "redis://redis:6379")
    services = compose("--profile=redis")
    assert "redis" in services
    assert services["proxy"]["environment"]["LLMGUARD_STORE__URL"] == "redis://redis:6379"
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_passes_on_whole_sections_of_settings():
    names = compose()["proxy"]["environment"]
    passed = {tuple(name.removeprefix("LLMGUARD_").lower().split("__")) for name in names}

    assert passed >= {(*key[:-1], name) for key in passed for name in keys.children(key[:-1])}
    assert ("notify", "slack", "bot_token") in passed


def test_the_proxy_accepts_what_compose_gives_it_from_the_shell_and_a_file(monkeypatch, tmp_path):
    monkeypatch.setenv("LLMGUARD_NOTIFY__SLACK__BOT_TOKEN", "xoxb-for-tests")
    monkeypatch.setenv("LLMGUARD_NOTIFY__SLACK__CHANNEL", "#agents")
    (tmp_path / ".env").write_text("CI_KEY=the-pipelines-key\r\nLLMGUARD_STORE__URL=own.db\r\n")
    (tmp_path / "config.yaml").write_text("clients: {ci: {key: '${CI_KEY}'}}")

    given = compose("--file=compose.yaml", f"--project-directory={tmp_path}")["proxy"]
    env = {name: value for name, value in given["environment"].items() if value is not None}
    shown = run(sys.executable, "-m", "llmguard_proxy", "config", "show", env=env)

    settings = yaml.safe_load(shown)
    assert settings["notify"]["slack"]["channel"] == "#agents"
    assert (list(settings["clients"]), settings["store"]["url"]) == (["ci"], "own.db")


def test_the_files_that_compose_mounts_name_each_other():
    services = compose()

    def mounted(service, path):
        volumes = services[service]["volumes"]
        [volume] = [each for each in volumes if Path(path).is_relative_to(each["target"])]
        return Path(volume["source"]) / Path(path).relative_to(volume["target"])

    def read(service, path):
        return yaml.safe_load(mounted(service, path).read_text(encoding="utf-8"))

    def address(service):
        return f"{service}:{services[service]['ports'][0]['target']}"

    prometheus = read("prometheus", services["prometheus"]["command"][0].partition("=")[2])
    assert prometheus["scrape_configs"][0]["static_configs"] == [{"targets": [address("proxy")]}]
    [source] = read("grafana", "/etc/grafana/provisioning/datasources/prometheus.yaml")[
        "datasources"
    ]
    assert source["url"] == f"http://{address('prometheus')}"
    [provider] = read("grafana", "/etc/grafana/provisioning/dashboards/llmguard.yaml")["providers"]
    assert mounted("grafana", provider["options"]["path"] + "/llmguard.json").is_file()
    assert mounted("proxy", "/config/config.yaml").is_file()


def stages_under(scratch):
    """Each stage's (instruction, argument) pairs, with the image's folders moved into scratch."""
    text = IMAGE_FOLDERS.sub(rf"{scratch}\1", (ROOT / "Dockerfile").read_text())
    lines = re.findall(r"^([A-Z]+) (.*)$", text.replace("\\\n", ""), re.MULTILINE)
    second = max(number for number, (word, _) in enumerate(lines) if word == "FROM")
    return lines[:second], lines[second:]


def build(stage):
    allowed = re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    folder = Path(dict(stage)["WORKDIR"])
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for word, argument in stage:
        if word == "COPY":
            *sources, target = argument.split()
            assert set(sources) <= set(allowed)
            for source in sources:
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, folder / target)
        elif word == "RUN":
            run("sh", "-c", argument, cwd=folder, env=OUTSIDE | {"PATH": path})
    shutil.rmtree(folder)  # the last stage has only what was installed


@pytest.mark.timeout(600)
async def test_the_install_steps_command_and_health_check_work(tmp_path, http, unused_tcp_port):
    first, last = stages_under(tmp_path)
    await asyncio.to_thread(build, first)
    image = dict(last)
    env = dict(pair.split("=", 1) for pair in shlex.split(os.path.expandvars(image["ENV"])))
    env |= {"LLMGUARD_LISTEN__HOST": "127.0.0.1", "LLMGUARD_LISTEN__PORT": str(unused_tcp_port)}
    folder = tmp_path / "config"
    folder.mkdir()
    shutil.copy(ROOT / "config.yaml", folder)

    async def start(*command):
        return await asyncio.create_subprocess_exec(*command, env=env, cwd=image["WORKDIR"])

    async def is_healthy():
        check = await start(*json.loads(image["HEALTHCHECK"].partition("CMD")[2]))
        return await check.wait() == 0

    assert not await is_healthy()
    process = await start(*json.loads(image["ENTRYPOINT"]), *json.loads(image["CMD"]), "--mock")
    try:
        await eventually(is_healthy, seconds=60)
        proxy = Proxy(f"http://127.0.0.1:{unused_tcp_port}", http)
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}]}
        assert (await proxy.post(body)).guard == "ok"
        assert (await proxy.send("GET", "/admin/")).status == 200
    finally:
        process.terminate()
        code = await process.wait()
    assert code == 0
    assert image["VOLUME"] == str(tmp_path / "state")
    assert {"sessions.db", "admin-token"} <= {file.name for file in tmp_path.glob("state/*/*")}
