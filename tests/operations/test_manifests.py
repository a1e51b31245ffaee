import base64
import copy
import json
import re
import subprocess

import pytest
import yaml

from tests.operations.kubernetes import TARGETS, api_server, find, pod_of, pods, render
from tests.operations.programs import ROOT, run
from tests.support.waiting import wait_until

# KEDA is not installed here. This makes the server accept the kind, and checks none of its fields.
SCALED_OBJECT = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
PINNED = r"([\w./-]+:v?\d+\.|postgres:)\d+\.\d+[\w-]*"  # PostgreSQL's versions have two parts


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as env:
        run("kubectl", "apply", "-f", ROOT / "k8s/base/namespace.yaml", env=env)
        run("kubectl", "apply", "-f", "-", input=SCALED_OBJECT, env=env)
        wait_until(lambda: run("kubectl", "get", "scaledobjects", env=env, check=False).returncode == 0)
        run("kubectl", "-n", "fleet", "create", "serviceaccount", "default", env=env)  # A controller's job.
        yield env


def dry_run(server, objects):
    command = ["apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"]
    return run("kubectl", *command, input=yaml.safe_dump_all(objects), env=server, check=False)


def deploy(server, *args, **env):
    return subprocess.run([ROOT / "k8s/deploy.sh", *args], env=server | env, capture_output=True, text=True)


def get(server, name):
    return json.loads(run("kubectl", "-n", "fleet", "get", name, "-o=json", env=server).stdout)


def secret(server):
    return {key: base64.b64decode(value).decode() for key, value in get(server, "secret/fleet")["data"].items()}


@pytest.mark.parametrize("target", TARGETS)
def test_a_real_api_server_accepts_it_without_a_warning(server, target):
    done = dry_run(server, render(target))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("server dry run") == len(render(target))


def test_the_same_dry_run_refuses_a_pod_that_may_run_as_root(server):
    worker = copy.deepcopy(find("overlays/dev", "Deployment", "worker"))
    del pod_of(worker)["spec"]["securityContext"]["runAsNonRoot"]
    done = dry_run(server, [worker])
    assert done.returncode != 0
    assert "restricted" in done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_images_are_pinned_memory_is_bounded_and_no_password_is_shipped(target):
    assert "Secret" not in {each["kind"] for each in render(target)}
    for container in (container for pod in pods(target) for container in pod["spec"]["containers"]):
        assert re.fullmatch(PINNED, container["image"])
        assert container["resources"]["limits"]["memory"]
        for variable in container.get("env", []):
            if re.search("KEY|AUTH|TOKEN|PASSWORD|FLEET_URL|HISTORY_URL", variable["name"]):
                assert "secretKeyRef" in variable["valueFrom"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_selector_and_volume_names_something_that_exists(target):
    labels = [pod["metadata"]["labels"].items() for pod in pods(target)]
    names = {(each["kind"], each["metadata"]["name"]) for each in render(target)}
    for each in render(target):
        spec = each.get("spec", {})
        selector = spec.get("selector") or spec.get("podSelector") or {}
        wanted = selector if each["kind"] == "Service" else selector.get("matchLabels", {})
        assert any(wanted.items() <= present for present in labels), each["metadata"]
    for volume in (volume for pod in pods(target) for volume in pod["spec"]["volumes"]):
        if "configMap" in volume:
            assert ("ConfigMap", volume["configMap"]["name"]) in names
        if "persistentVolumeClaim" in volume:
            assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in names


def test_the_kubelet_waits_longer_than_the_drain():
    pod = pod_of(find("overlays/production", "Deployment", "worker"))["spec"]
    (grace,) = re.findall(r"--grace=(\d+)", " ".join(pod["containers"][0]["args"]))
    assert pod["terminationGracePeriodSeconds"] >= int(grace) + 20


def test_only_the_autoscaler_sets_the_number_of_autoscaled_workers():
    assert "replicas" not in find("overlays/autoscaled", "Deployment", "worker")["spec"]


def test_one_command_deploys_and_a_second_keeps_the_passwords(server):
    first = deploy(server, "registry.example.com:5000/agents:1.2.3", ANTHROPIC_API_KEY="sk-test")
    assert first.returncode == 0, first.stderr
    made = secret(server)
    assert made["ANTHROPIC_API_KEY"] == "sk-test"
    assert re.fullmatch("[0-9a-f]{48}", made["REDIS_PASSWORD"])
    assert re.fullmatch("[0-9a-f]{48}", made["FLEET_API_TOKEN"])
    assert made["FLEET_URL"] == f"redis://:{made['REDIS_PASSWORD']}@redis:6379/0"
    assert re.fullmatch("[0-9a-f]{48}", made["POSTGRES_PASSWORD"])
    assert made["FLEET_HISTORY_URL"] == f"postgresql://fleet:{made['POSTGRES_PASSWORD']}@postgres:5432/fleet"
    assert not any(value in first.stdout + first.stderr for value in made.values())
    (container,) = pod_of(get(server, "deployment/worker"))["spec"]["containers"]
    assert container["image"] == "registry.example.com:5000/agents:1.2.3"

    assert deploy(server, "agents:1.2.4").returncode == 0
    refused = deploy(server, "agents:1.2.4", "overlays/external-redis", FLEET_URL="redis://plain:6379")
    assert refused.returncode == 2
    assert "rediss://" in refused.stderr
    assert secret(server) == made
    # Leave the server empty, or later dry runs would be updates of these objects.
    run("kubectl", "-n", "fleet", "delete", "deployments,statefulsets", "--all", "--wait=false", env=server)


PASSWORDS = {
    "REDIS_PASSWORD": "one",
    "FLOWER_BASIC_AUTH": "admin:two",
    "FLEET_API_TOKEN": "three",
    "POSTGRES_PASSWORD": "four",
}


def compose(**env):
    command = ["--env-file=/dev/null", "-f", ROOT / "docker/compose.yaml", "--profile=cli", "config", "--format=json"]
    return run("docker-compose", *command, env=env, check=False)


def test_compose_publishes_on_loopback_only_and_pins_its_images():
    done = compose(**PASSWORDS)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services.keys() >= {"redis", "postgres", "worker", "api", "flower", "jaeger", "prometheus"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    in_kubernetes = {each["image"] for pod in pods("overlays/dev") for each in pod["spec"]["containers"]}
    assert {service["image"] for service in services.values()} == in_kubernetes


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(missing):
    done = compose(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert done.returncode != 0
    assert "docker/up.sh" in done.stderr
