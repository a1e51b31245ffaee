"""A real API server with no nodes, and the manifests as Kustomize renders them."""

import functools
import json
import secrets
from contextlib import contextmanager

import yaml

from tests.operations.programs import ROOT, SEARCH_PATH, run, running
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

TARGETS = sorted(f"overlays/{path.name}" for path in (ROOT / "k8s/overlays").iterdir())


@functools.cache
def render(target):
    return list(yaml.safe_load_all(run("kubectl", "kustomize", ROOT / "k8s" / target).stdout))


def find(target, kind, name):
    (found,) = [each for each in render(target) if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def pod_of(workload):
    return workload["spec"]["template"]


def pods(target):
    return [pod_of(each) for each in render(target) if each["kind"] in ("Deployment", "StatefulSet")]


@contextmanager
def api_server(folder):
    """Yields an environment in which kubectl talks to the server."""
    client, peer, port = free_ports(3)
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    token, key = secrets.token_hex(), folder / "accounts.key"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    env = {"PATH": SEARCH_PATH, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    with (
        running(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            log=folder / "etcd.log",
        ),
        running(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            log=folder / "api.log",
        ),
    ):
        wait_until(lambda: run("kubectl", "get", "--raw=/readyz", env=env, check=False).returncode == 0, seconds=90)
        yield env
