"""A real kube-apiserver and etcd on loopback. There is no node, so nothing ever runs."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme

from tests.support import program
from tests.support.servers import free_ports, listens, serving


@dataclass
class Tools:
    """Runs helm and kubectl with a home and a kubeconfig in `folder`, and none of the user's."""

    folder: Path

    @property
    def kubeconfig(self):
        return self.folder / "kubeconfig"

    def attempt(self, name, *words, stdin=""):
        command = [program(name), "--kubeconfig", self.kubeconfig, *words]
        env = {"HOME": str(self.folder), "PATH": os.environ["PATH"]}
        return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)

    def run(self, name, *words, stdin=""):
        done = self.attempt(name, *words, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def tools_for(folder, port):
    """Write the credentials and the kubeconfig of a server at this port, running or not."""
    authority, token, tools = trustme.CA(), secrets.token_hex(16), Tools(folder)
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "server.pem")
    certificate.private_key_pem.write_to_path(folder / "server.key")
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    tools.kubeconfig.touch(0o600)
    tools.kubeconfig.write_text(json.dumps(config))
    return tools


@contextmanager
def running_cluster(folder):
    port, store, peer = free_ports(3)
    tools, store_url = tools_for(folder, port), f"http://127.0.0.1:{store}"
    etcd = [
        program("etcd"),
        f"--listen-client-urls={store_url}",
        f"--advertise-client-urls={store_url}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        f"--initial-advertise-peer-urls=http://127.0.0.1:{peer}",
        f"--initial-cluster=default=http://127.0.0.1:{peer}",
    ]
    server = [
        program("kube-apiserver"),
        f"--etcd-servers={store_url}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # the usual one refuses a loopback address
        "--tls-cert-file=server.pem",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=server.key",
        "--service-account-signing-key-file=server.key",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]

    def is_ready():
        return listens(port) and tools.attempt("kubectl", "get", "--raw=/readyz").returncode == 0

    with ExitStack() as stack:
        own = {"cwd": folder, "env": {}}
        stack.enter_context(serving(etcd, folder / "etcd.log", lambda: listens(store), **own))
        stack.enter_context(serving(server, folder / "server.log", is_ready, **own))
        yield tools
