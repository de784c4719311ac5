"""A real Prometheus watches a real proxy under the mock's traffic, and answers the dashboard."""

import asyncio
import json
import math
import runpy
import subprocess
from contextlib import suppress

import aiohttp
import pytest
import yaml

from tests.support import ROOT, program
from tests.support.proxies import eventually

GRAFANA = ROOT / "grafana"
DASHBOARD = GRAFANA / "dashboards/llmguard.json"
# What Grafana would fill in. An offset must stay within the few seconds that have been scraped.
VARIABLES = {"$__range": "5m", "$__rate_interval": "5m", "$__interval": "2s"}
TOOL = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {}}}}


def promtool(*arguments, stdin=None):
    command = [program("promtool"), *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_dashboard_is_what_the_sdk_builds():
    assert DASHBOARD.read_text() == runpy.run_path(GRAFANA / "build_dashboard.py")["build"]()


def test_promtool_passes_the_settings_and_the_rules_unit_tests():
    promtool("check", "config", GRAFANA / "prometheus/prometheus.yaml")
    promtool("test", "rules", GRAFANA / "prometheus/alerts.test.yaml")


def test_every_alert_is_seen_to_fire_in_a_unit_test():
    [group] = yaml.safe_load((GRAFANA / "prometheus/alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((GRAFANA / "prometheus/alerts.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    fired = {case["alertname"] for case in cases if "exp_alerts" in case}
    assert fired == {rule["alert"] for rule in group["rules"]}


@pytest.fixture
async def proxy(serve):
    return await serve("--mock", profiles={"watch": {"on_limit": "observe"}})


@pytest.fixture
async def query(proxy, http, tmp_path, unused_tcp_port):
    """Starts Prometheus with the shipped settings, but for their target and their pace."""
    config = yaml.safe_load((GRAFANA / "prometheus/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(GRAFANA / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [proxy.url.split("//")[1]]}]
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{unused_tcp_port}"
    process = await asyncio.create_subprocess_exec(
        program("prometheus"),
        f"--config.file={tmp_path}/prometheus.yaml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    )

    async def ask(expression):
        """The series that have a value now; none while Prometheus is starting."""
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        with suppress(aiohttp.ClientError):
            url = f"http://{address}/api/v1/query"
            async with http.post(url, data={"query": expression}) as response:
                answer = await response.json()
                assert answer["status"] == "success", answer
                found = answer["data"]["result"]
                return [series for series in found if math.isfinite(float(series["value"][1]))]
        return []

    yield ask
    process.kill()
    await process.wait()


async def work(proxy, prompt, **headers):
    """An agent that runs until its model, or the proxy, calls no more tools."""
    messages = [{"role": "user", "content": prompt}]
    tools = [{"type": "function", "function": TOOL}]
    for _ in range(10):
        body = {"model": "gpt-4o", "messages": messages, "tools": tools}
        message = (await proxy.post(body, headers=headers)).json["choices"][0]["message"]
        if not message.get("tool_calls"):
            return
        [call] = message["tool_calls"]
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "hello"}]


async def test_every_panel_has_data_and_the_first_stop_alerts(proxy, query):
    await eventually(lambda: query("llmguard_stops_total"), seconds=60)
    await work(proxy, "test loop")
    [alert] = await eventually(lambda: query("ALERTS"))
    assert alert["metric"]["alertname"] == "LlmguardAgentStopped"
    assert alert["metric"]["reason"] == "loop"

    panels = json.loads(DASHBOARD.read_text())["panels"]
    empty = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert empty
    for _ in range(20):
        for prompt in ("test loop", "test retry", "test budget"):
            await work(proxy, prompt)
        await work(proxy, "test loop", **{"X-Agent-Profile": "watch"})
        await asyncio.sleep(1)
        if not (empty := [expression for expression in empty if not await query(expression)]):
            break
    assert empty == []
    promtool("check", "metrics", stdin=await proxy.metrics())
