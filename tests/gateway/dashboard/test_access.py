import pytest
from starlette.requests import HTTPConnection

from reconciler.gateway.errors import Refusal
from reconciler.gateway.keys import COOKIE, COOKIE_SECONDS, Keys
from tests.gateway.dashboard.stage import Stage, entry_of

KEY = "the-key"
BEARER = {"Authorization": f"Bearer {KEY}"}
PAGES = ("", "/leaderboard", "/battle", "/submissions/old", "/static/main.js")
DATA = ("/data/condition", "/data/fleet", "/data/standings", "/data/submissions/old", "/data/submissions/old/history")


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("stage"))
    stage.submit("old")
    stage.record(entry_of("old", "inactive", reason="RetiredByBattles"))
    with stage.gateway(keys=("other", KEY)) as front:
        yield front


@pytest.fixture
def cookie(front):
    text = front.http.post("/dashboard/sign-in", headers=BEARER).headers["Set-Cookie"]
    front.http.cookies.clear()
    return {"Cookie": text.partition(";")[0]}


def request(**headers):
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    return HTTPConnection({"type": "http", "method": "GET", "path": "/dashboard", "headers": raw})


def test_every_route_needs_a_key_or_the_cookie(front, cookie):
    for path in (*PAGES, *DATA):
        statuses = [front.http.get(f"/dashboard{path}", headers=each).status_code for each in ({}, BEARER, cookie)]
        assert statuses == [401, 200, 200], path
    form = front.http.get("/dashboard", headers={"Accept": "text/html"})
    assert (form.status_code, "<form" in form.text) == (401, True)
    assert front.http.get("/").headers["Location"] == "/dashboard"


def test_the_cookie_hides_the_key_and_is_kept_from_scripts_other_sites_and_plain_http(front):
    text = front.http.post("/dashboard/sign-in", headers=BEARER | {"Origin": "https://fleet"}).headers["Set-Cookie"]
    front.http.cookies.clear()
    assert KEY not in text
    assert {"HttpOnly", "SameSite=strict", "Secure"} <= set(text.split("; "))


def test_the_cookie_opens_battles_but_not_the_api_and_cannot_renew_itself(front, cookie):
    paths = ("/v1/battles", "/v1/battles/1/vote", "/v1/completions", "/dashboard/sign-in")
    assert [front.http.post(path, headers=cookie).status_code for path in paths] == [400, 400, 401, 401]
    assert front.http.get("/metrics", headers=cookie).status_code == 401


@pytest.mark.parametrize(
    "sender", [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_another_origin_may_post_only_with_a_key(front, cookie, sender):
    senders = (cookie | sender, BEARER | sender, cookie | {"Origin": front.url})
    assert [front.http.post("/v1/battles", headers=each).status_code for each in senders] == [403, 400, 400]


def test_a_cookie_holds_on_any_replica_until_it_expires_or_its_key_goes():
    value = Keys([KEY], lambda: 0).cookie_for(request(authorization=f"Bearer {KEY}"))
    Keys(["new", KEY], lambda: COOKIE_SECONDS - 1).identify(request(cookie=f"{COOKIE}={value}"))
    refused = [([KEY], COOKIE_SECONDS, value), (["new"], 0, value), ([KEY], 0, f"9{value}"), ([KEY], 0, "é")]
    for keys, now, sent in refused:
        with pytest.raises(Refusal, match="missing or wrong"):
            Keys(keys, lambda now=now: now).identify(request(cookie=f"{COOKIE}={sent}"))


def test_the_page_may_load_nothing_from_elsewhere(front):
    policy = front.http.get("/dashboard", headers=BEARER).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert {word for rule in policy.split("; ") for word in rule.split()[1:]} == {
        "'none'",
        "'self'",
        "'script'",
        "data:",
    }


def test_a_retired_model_says_how_to_revive_it(front):
    response = front.http.post("/v1/completions", headers=BEARER, json={"model": "old", "prompt": "Hi"})
    assert (response.status_code, response.json()["error"]["code"]) == (404, "model_inactive")
    assert "Raise redeploy" in response.text
