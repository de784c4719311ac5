"""The Helm chart: what helm and a real API server say of it, and the proxy run as its pod would."""

import asyncio
import json
import re
import ssl
import subprocess
import sys

import pytest
import trustme
import yaml
from aiohttp import web

from llmguard_proxy.app import FLUSH_SECONDS, LAST_REQUEST_SECONDS
from llmguard_proxy.config.keys import FIELDS, SECTIONS
from llmguard_proxy.config.trees import merge, nest
from tests.support import ROOT
from tests.support.chats import chat
from tests.support.kubernetes import running_cluster, tools_for
from tests.support.provider import completion
from tests.support.proxies import ADMIN_TOKEN, Proxy, eventually
from tests.support.redis import redis  # noqa: F401
from tests.support.servers import free_ports

CHART = ROOT / "deploy/helm"
[DOCUMENTED] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)
VALUES = yaml.safe_load(DOCUMENTED)
RELEASE = ["llmguard", CHART, "--namespace=agents", "--values=-"]
SECRET_SETTINGS = [
    key for key, field in FIELDS.items() if key not in SECTIONS and "Secret" in repr(field)
] + [("admin", "tokens", "ann"), ("traces", "headers", "x-key"), ("store", "url")]


@pytest.fixture
def tools(tmp_path):
    return tools_for(tmp_path, *free_ports(1))


def values(**changes):
    return json.dumps(merge(VALUES, changes))


def rendered(tools, **changes):
    text = tools.run("helm", "template", *RELEASE, stdin=values(**changes))
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def refusal(tools, **changes):
    done = tools.attempt("helm", "template", *RELEASE, stdin=values(**changes))
    assert done.returncode != 0, changes
    return done.stderr


def test_the_chart_passes_lint(tools):
    tools.run("helm", "lint", "--strict", CHART, "--values=-", stdin=values())


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("image", "", "image is required"),
        ("existingSecret", "", "existingSecret is required"),
        ("replica", 3, "'replica' not allowed"),
        ("replicas", "two", "/replicas': got string, want integer"),
        ("settings.listen.drain_seconds", -1, "drain_seconds': minimum"),
        ("settings.listen.port", 80, "settings.listen.port is set by the chart"),
        ("settings.listen.max_buffered_mb", 1024, "memory must be at least 1280Mi"),
        ("settings.listen.max_body_mb", 200, "memory must be at least 1600Mi"),
        ("resources.limits.memory", "0.4Gi", "memory must be at least 512Mi"),
        ("resources.limits.memory", "768m", "memory must be in Mi or Gi"),
        ("settings.upstreams.own.base_url", "https://me:pw@llm.invalid", "would put a secret"),
        ("settings.upstreams.own.base_url", "https://llm.invalid?Api-Key=k", "would put a secret"),
        ("settings.traces.endpoint", "https://otlp.invalid?a=1&token=t", "would put a secret"),
        ("settings.upstreams.own.base_url", "https://me:pw@${HOST}", "would put a secret"),
        ("settings.upstreams.own.base_url", "https://${ME}:pw@llm.invalid", "would put a secret"),
        ("settings.upstreams.own.base_url", "${BASE}?key=k&v=${V}", "would put a secret"),
        ("settings.upstreams.own.api_key", "${PREFIX}${KEY:-k}", "would put a secret"),
        ("settings.clients.ann.key", ["${OLD}", "new"], "clients.ann.key would put a secret"),
        ("settings.notify", "{webhook: {secret: s}}", "settings.notify must be nested keys"),
        ("caCertificates", trustme.CA().private_key_pem.bytes().decode(), "a private key"),
    ],
    ids=lambda each: str(each)[:20].partition("\n")[0],
)
def test_a_bad_value_is_named(tools, key, value, message):
    assert message in refusal(tools, **nest(tuple(key.split(".")), value))


@pytest.mark.parametrize("key", SECRET_SETTINGS, ids=".".join)
def test_no_secret_setting_reaches_the_configmap(tools, key):
    said = refusal(tools, settings=nest(key, "planted"))

    assert f"settings.{'.'.join(key)} " in said
    assert "planted" not in said


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("notify.slack.webhook_url", "${SLACK_URL:-}"),
        ("traces.headers.Authorization", "Basic ${TRACES_KEY}"),
        ("traces.headers.x-langfuse-ingestion-version", "4"),
        ("traces.endpoint", "https://me:${PASSWORD}@otlp.invalid"),
        ("upstreams.own.base_url", "https://${HOST:-llm.invalid}?key=${KEY}&api-version=1"),
    ],
)
def test_a_setting_that_holds_no_secret_reaches_the_configmap(tools, key, value):
    given = nest(tuple(key.split(".")), value)
    settings = yaml.safe_load(rendered(tools, settings=given)["ConfigMap"]["data"]["config.yaml"])

    assert merge(settings, given) == settings


def test_the_grace_period_outlasts_the_drain(tools):
    listen = {"unready_seconds": 2.5, "drain_seconds": 600}
    pod = rendered(tools, settings={"listen": listen})["Deployment"]["spec"]["template"]

    needed = sum(listen.values()) + LAST_REQUEST_SECONDS + FLUSH_SECONDS
    assert needed < pod["spec"]["terminationGracePeriodSeconds"] < needed + 5


def test_the_service_and_the_budget_select_the_pods_and_new_settings_replace_them(tools):
    made, changed = rendered(tools), rendered(tools, settings={"timezone": "Asia/Tokyo"})
    pod = made["Deployment"]["spec"]["template"]

    assert made["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert (
        made["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    )
    assert pod != changed["Deployment"]["spec"]["template"]


@pytest.mark.timeout(300)
def test_an_api_server_accepts_it_where_pods_are_restricted(tmp_path):
    def dry_run(*objects):
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-n", "agents"]
        text = yaml.safe_dump_all(objects)
        return cluster.attempt("kubectl", "create", *flags, "--filename=-", stdin=text)

    with running_cluster(tmp_path) as cluster:
        level = "pod-security.kubernetes.io/{}=restricted"
        cluster.run("kubectl", "create", "namespace", "agents")
        cluster.run(
            "kubectl", "label", "namespace", "agents", *map(level.format, ["enforce", "warn"])
        )
        cluster.run("kubectl", "create", "serviceaccount", "default", "-n", "agents")
        extras = {
            "caCertificates": trustme.CA().cert_pem.bytes().decode(),
            "imagePullSecrets": [{"name": "registry"}],
            "podAnnotations": {"prometheus.io/scrape": "true"},
            "nodeSelector": {"pool": "agents"},
            "tolerations": [{"key": "pool", "operator": "Exists"}],
        }
        cluster.run("helm", "install", "--dry-run=server", *RELEASE, stdin=values(**extras))
        made = rendered(cluster, **extras)
        # The level is enforced on pods alone, and here no controller makes one.
        pod = {"apiVersion": "v1", "kind": "Pod", **made["Deployment"]["spec"]["template"]}
        pod["metadata"] = pod["metadata"] | {"name": "llmguard"}

        accepted = dry_run(*made.values(), pod)
        assert (accepted.returncode, accepted.stdout.count("server dry run")) == (0, 5), accepted
        pod["spec"]["securityContext"]["runAsNonRoot"] = False
        assert 'forbidden: violates PodSecurity "restricted' in dry_run(pod).stderr


def start_as_a_pod(made, secret, folder, port):
    """Start the container's command, with its port on loopback and its mount in `folder`."""
    [container] = made["Deployment"]["spec"]["template"]["spec"]["containers"]
    [mount], [exposed] = container["volumeMounts"], container["ports"]
    for name, text in (files := made["ConfigMap"]["data"]).items():
        (folder / name).write_text(text.replace(mount["mountPath"], str(folder)))
    moved = {str(exposed["containerPort"]): str(port), "0.0.0.0": "127.0.0.1"}
    moved |= {f"{mount['mountPath']}/{name}": str(folder / name) for name in files}
    words = [moved.get(word, word) for word in container["args"]]
    assert container["envFrom"] == [{"secretRef": {"name": VALUES["existingSecret"]}}]
    env = secret | {
        e["name"]: secret[e["valueFrom"]["secretKeyRef"]["key"]] for e in container["env"]
    }
    # As on a read-only root, no folder can be made: these lie under a file.
    env |= dict.fromkeys(["HOME", "XDG_STATE_HOME"], str(folder / "config.yaml" / "none"))
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "llmguard_proxy", *words]
        return container, subprocess.Popen(command, env=env, stdout=log, stderr=log)


async def test_the_proxy_runs_and_drains_as_its_pod_would(
    tools,
    provider,
    aiohttp_server,
    redis,  # noqa: F811
    http,
    tmp_path,
    unused_tcp_port,
):
    async def probe(kind):
        asked = container[kind]["httpGet"]
        assert asked["port"] == container["ports"][0]["name"]
        return (await proxy.send("GET", asked["path"])).status

    async def is_unready():
        return await probe("readinessProbe") == 503

    def has_started():
        assert process.poll() is None, (folder / "log").read_text()
        return "is listening" in (folder / "log").read_text()

    async def after_the_port_closes(request):
        await eventually(lambda: "calls in flight" in (folder / "log").read_text())
        return completion()

    authority, app = trustme.CA(), web.Application()
    app.router.add_post("/{path:.*}", provider.handle)
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    url = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=tls)).port}"
    own = {"base_url": url, "ca_file": "/config/ca.pem"}
    settings = {
        "upstreams": dict.fromkeys(["openai", "anthropic", "gemini"], own),
        "listen": {"unready_seconds": 2},
        "limits": {"session_tokens": None, "session_calls": 30_000_000},
    }
    made = rendered(tools, settings=settings, caCertificates=authority.cert_pem.bytes().decode())
    secret = {
        "LLMGUARD_STORE__URL": redis.url,
        "LLMGUARD_ADMIN__TOKEN": ADMIN_TOKEN,
        "OPENAI_API_KEY": "the-providers-key",
        "CI_KEY": "the-pipelines-key",
    }
    (folder := tmp_path / "pod").mkdir()
    container, process = start_as_a_pod(made, secret, folder, unused_tcp_port)
    proxy, key = Proxy(f"http://127.0.0.1:{unused_tcp_port}", http), secret["CI_KEY"]
    try:
        await eventually(has_started, seconds=60)
        assert "Limits    30,000,000 calls a session" in (folder / "log").read_text()
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert await probe(kind) == 200
        assert (await proxy.admin("GET", "/summary")).status == 200

        provider.default = after_the_port_closes
        call = asyncio.create_task(proxy.post(chat(), headers={"Authorization": f"Bearer {key}"}))
        [sent] = await eventually(lambda: provider.received)
        process.terminate()
        await eventually(is_unready)
        assert await probe("livenessProbe") == 200
        assert (await call).status == 200
        assert await asyncio.to_thread(process.wait) == 0
    finally:
        process.kill()
        process.wait()
    assert sent.headers["Authorization"] == "Bearer the-providers-key"
    assert redis.command("KEYS", "llmguard:*")
