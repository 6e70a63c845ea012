"""The dashboard as it is deployed: behind nginx, which ends TLS, with several gateways on PostgreSQL."""

import grp
import os
import pwd
import socket
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from reconciler.arena.access import DATABASE_URL
from tests.cluster.processes import Processes
from tests.gateway.dashboard.duel import duel, say, sign_in, vote, votes_counted, winners
from tests.gateway.dashboard.stage import Stage
from tests.postgres import running_postgres
from tests.tools import nginx

KEY = "the-key"
# Votes go to the last gateway, and all else to the first. As by default, Host becomes the gateway's own.
PROXY = """\
user {user};
daemon off;
master_process off;
pid proxy.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path a; fastcgi_temp_path b; uwsgi_temp_path c; scgi_temp_path d;
  server {{
    listen {address} ssl;
    ssl_certificate proxy.pem;
    ssl_certificate_key proxy.key;
    location ~ /vote$ {{ proxy_pass {last}; }}
    location / {{ proxy_pass {first}; proxy_redirect off; }}
  }}
}}
"""


@pytest.fixture(scope="module", autouse=True)
def postgres():
    """Before the browser starts, since installing a program needs this thread's event loop."""
    nginx()
    with running_postgres() as server:
        yield server


@pytest.fixture
def stage(tmp_path):
    with duel(tmp_path) as stage:
        yield stage


@contextmanager
def behind_tls(folder, *fronts):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ("-out", "proxy.pem", "-keyout", "proxy.key")
    subprocess.run([*command.split(), *files], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(Processes()) as processes:
        listener.setblocking(False)
        address, number = f"127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        user = f"{pwd.getpwuid(os.geteuid()).pw_name} {grp.getgrgid(os.getegid()).gr_name}"
        settings = PROXY.format(user=user, address=address, first=fronts[0].url, last=fronts[-1].url)
        (folder / "proxy.conf").write_text(settings)
        # It takes over the listeners that NGINX names, so the port is never free for another to take.
        start = [nginx(), "-p", folder, "-c", "proxy.conf", "-e", "stderr"]
        processes.start(start, folder / "proxy.log", pass_fds=[number], env={"NGINX": f"{number};"})
        yield SimpleNamespace(url=f"https://{address}")


def test_a_battle_begun_on_one_gateway_is_voted_on_another_with_one_cookie(
    visit, stage, postgres, tmp_path, monkeypatch
):
    logs = [], []
    monkeypatch.setenv(DATABASE_URL, postgres.new_database())
    with (
        stage.gateway(logs[0].append, keys=(KEY,)) as first,
        stage.gateway(logs[1].append, keys=("another", KEY)) as last,
        behind_tls(tmp_path, first, last) as proxy,
    ):
        page = visit(proxy, "/battle", ignore_https_errors=True)
        sign_in(page, KEY)
        say(page, "Hello")
        vote(page)
        expect(winners(page)).to_have_text(["red"])
        page.get_by_role("link", name="Leaderboard").click()
        expect(page.locator(".board tbody .name")).to_have_text(["red", "blue"])
        assert votes_counted(last, headers={"Authorization": f"Bearer {KEY}"}) == 1
        assert len(page.context.cookies()) == 1
    assert [[b"/vote" in line for line in log] for log in logs] == [[False], [True]]
    assert not (stage.home.path / "arena.db").exists()


def test_behind_tls_the_cookie_is_secure_no_redirect_leaves_tls_and_signing_out_deletes_it(visit, stage, tmp_path):
    with stage.gateway(keys=(KEY,)) as front, behind_tls(tmp_path, front) as proxy:
        page = visit(proxy, ignore_https_errors=True)
        sign_in(page, KEY)
        expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
        [cookie] = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Strict")
        for path, heading in {"/": "Fleet", "/dashboard/": "Fleet", "/dashboard/battle/": "Battle"}.items():
            page.goto(proxy.url + path)
            assert page.url.startswith(proxy.url)
            expect(page.get_by_role("heading", name=heading)).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
        assert page.context.cookies() == []


def test_a_sign_out_that_fails_says_so_and_one_that_is_not_needed_succeeds(visit, stage):
    with stage.gateway(keys=(KEY,)) as front:
        page = visit(front, "/battle")
        sign_in(page, KEY)
        say(page, "Hello")
        page.route("**/sign-out", lambda route: route.abort(), times=1)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
        expect(page.locator(".said")).to_contain_text("Hello")

        page.context.clear_cookies()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()


def test_a_key_that_may_not_open_the_dashboard_is_told_what_it_lacks(visit, tmp_path):
    (keys_file := tmp_path / "keys.yaml").write_text(f"keys: [{{name: app, key: {KEY}}}]\n")
    with Stage(tmp_path).gateway(keys_file=keys_file) as front:
        page = visit(front)
        sign_in(page, KEY)
        expect(page.get_by_role("alert")).to_contain_text('"app" does not have dashboard: true')
