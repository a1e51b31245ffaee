"""examples/service as its README starts it, and the clients of docs/http.md."""

import contextlib
import json
import re
import secrets
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx2
import pytest

from fleet.testing.server import Call
from tests.operations.programs import ROOT, fetch, run
from tests.operations.site import Site
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

EXAMPLE = ROOT / "examples/service"


def script(request):
    if request.results:
        return f"I found: {request.results[0]}"
    if "voucher" in request.text:
        return Call("send_voucher", {"dollars": 500})
    if order := re.search(r"order (\d+)", request.text):
        return Call("order_status", {"number": int(order[1])})
    return f"Read {len(request.prompt.splitlines())} lines."


@pytest.fixture(scope="module")
def hooks():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard = []
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def site(tmp_path_factory, hooks):
    web, api = free_ports(2)
    with Site(tmp_path_factory.mktemp("service"), PYTHONPATH=f"{ROOT}:{EXAMPLE}") as site:
        site.provider.script = script
        site.web, site.api = f"http://127.0.0.1:{web}", f"http://127.0.0.1:{api}"
        site.env |= {"DESK_BROKER_URL": site.url, "DESK_WEBHOOK_URL": f"http://127.0.0.1:{hooks.server_port}"}
        site.env |= {"FLEET_API": site.api, "FLEET_API_TOKEN": secrets.token_hex(), "FLEET_WEBHOOK_SECRET": "s"}
        site.start("celery", "-A", "agents:celery", "worker", "--pool=solo", "--without-mingle", log="celery.log")
        site.start("uvicorn", "web:app", "--port", web, log="web.log")
        site.start("fleet", "serve", EXAMPLE / "agents.py", "--http", api, log="api.log")
        site.add_workers(1, app=EXAMPLE / "agents.py")
        wait_until(lambda: fetch(f"{site.web}/")[0] and fetch(f"{site.api}/readyz")[0] == 200)
        yield site


@pytest.fixture
def visit(site):
    with contextlib.ExitStack() as stack:

        def client(shop, user):
            headers = {"X-Shop": shop, "X-User": user}
            return stack.enter_context(httpx2.Client(base_url=site.web, headers=headers, timeout=90))

        yield client


def said(client, chat, after=""):
    """The text, and the last cursor."""
    stream = client.get(f"/chats/{chat}/text", headers={"Last-Event-ID": after}).text
    text = "".join(json.loads(data).get("text", "") for data in re.findall("^data: (.*)", stream, re.MULTILINE))
    return text, re.findall("^id: (.*)", stream, re.MULTILINE)[-1]


def test_each_shops_customer_chats_about_their_own_orders(site, visit, hooks):
    ann, bob = visit("acme", "ann"), visit("globex", "bob")
    ann.post("/shops").raise_for_status()
    chat, other = (each.post("/chats", json={"text": "Where is order 17?"}).json() for each in (ann, bob))
    text, cursor = said(ann, chat)
    assert (text, said(bob, other)[0]) == ("I found: shipped", "I found: packing")
    assert bob.get(f"/chats/{chat}/text").status_code == 404
    wait_until(lambda: chat in [hook["data"]["job_id"] for hook in hooks.heard], "the webhook")

    ann.post(f"/chats/{chat}", json={"text": "Give me a voucher."}).raise_for_status()
    wait_until(lambda: visit("acme", "staff").post(f"/chats/{chat}/vouchers", json={"at_most": 20}).json())
    assert said(ann, chat, cursor)[0].endswith("A voucher for $20 is on its way.")
    tenant = site.cluster.tenant("acme")
    assert (tenant.budget, tenant.spent) == (50, pytest.approx(site.cluster.job(chat).progress().usage.cost))


def test_reviews_become_a_report_and_a_digest(visit):
    staff = visit("initech", "staff")
    id = staff.post("/reports", json=[{"product": name, "text": "Too small"} for name in ("hats", "socks")]).json()
    report = staff.get(f"/reports/{id}").json()
    assert report["report"] == "Read 4 lines."
    assert report["reviews"][1] == {"input": "A review of socks: Too small", "output": "Read 1 lines."}
    assert staff.post("/digests", json=["One", "Two\nlines"]).json() == "- Read 1 lines.\n- Read 2 lines."


def test_the_curl_commands_of_the_docs_drive_a_job_to_its_answer(site):
    (commands,) = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/http.md").read_text(), re.DOTALL | re.MULTILINE)
    output = run("sh", "-ec", commands, env=site.env).stdout
    assert '"text":"I found: shipped"' in output and "event: job_ended" in output
    assert output.endswith('"answer":"I found: lost","error":null}')


def test_node_drives_a_job_with_a_tenants_token(site):
    token = run("fleet", "token", "hooli", env=site.env).stdout.strip()
    done = run("node", EXAMPLE / "ask.mjs", site.api, "support", "Where is order 17?", env={"FLEET_API_TOKEN": token})
    assert done.stdout == "I found: There is no such order.\n[done]\n"
    assert len(site.cluster.jobs(tenant="hooli")) == 1
