"""Who gets in, and which forms are obeyed."""

import time

import pytest

from rules_engine.web.console import door
from rules_engine.web.console.actions import ACTIONS
from rules_engine.web.console.pages import PAGES
from rules_engine.web.console.session import SESSION_TIME
from tests.console.served import TOKEN, Client, serving

EVERYTHING = {"what": "all"}


def authors(rig):
    return [hold.author for hold in rig.status().holds if hold.scope == "all"]


def test_nothing_is_shown_or_done_without_signing_in(site, rig):
    rig.fail("secret-job", error="secret-error")
    stranger = Client(site.url)
    for page in [*PAGES, "nowhere", "../metrics", "style.css/../jobs"]:
        answer = stranger.get(page, state="unmatched", token=TOKEN)
        assert (answer.status, "Sign in" in answer.text, "secret" in answer.text) == (401, True, False)
        assert TOKEN not in answer.text
    for action in ACTIONS:
        assert stranger.post(action, EVERYTHING).status == 401
        assert stranger.post(action, EVERYTHING, Authorization="Bearer wrong").status == 401
    for form in ({"token": "wrong"}, {"token": "é"}, {}):
        assert stranger.post("sign-in", {"name": "Eve", **form}).status == 401
    assert stranger.post(f"sign-in?token={TOKEN}", {"name": "Eve"}).status == 401
    for name in (" ", "x" * 81, "\x1b[2J", TOKEN):
        assert stranger.post("sign-in", {"name": name, "token": TOKEN}).status == 400
    assert not stranger.cookies
    assert not authors(rig)


def test_signing_in_sets_a_guarded_cookie_and_leads_only_into_the_console(site):
    client, form = Client(site.url), {"name": "Ada", "token": f" {TOKEN}\n"}
    answer = client.post("sign-in", form | {"then": "/console/job?id=7"})
    cookie = answer.headers["Set-Cookie"]
    assert answer.headers["Location"] == "/console/job?id=7"
    assert all(part in cookie for part in ("HttpOnly", "SameSite=lax", "Path=/console"))
    assert TOKEN not in cookie
    assert "Secure" not in cookie
    behind_a_proxy = client.post("sign-in", form, Origin="https://engine.example", Sec_Fetch_Site="same-origin")
    assert "Secure" in behind_a_proxy.headers["Set-Cookie"]
    for then in ("//127.0.0.1:1/", "http://127.0.0.1:1/console/", "/console\\x"):
        assert client.post("sign-in", form | {"then": then}).headers["Location"] == "/console/"
    assert (
        client.post("sign-in", form | {"then": "/console/\r\nX: é"}).headers["Location"] == "/console/%0D%0AX:%20%C3%A9"
    )
    assert client.request("GET", "/metrics").status == 401


def test_a_session_ends_and_cannot_be_altered(client, monkeypatch):
    [(name, value)] = client.cookies.items()
    text, _, signature = value.partition(".")
    for altered in (f"{text}A.{signature}", text, f"{text}.", "é.é", "."):
        client.cookies[name] = altered
        assert client.get().status == 401
    client.cookies[name] = value
    assert client.get().status == 200
    with monkeypatch.context() as patch:
        patch.setattr(door, "time", type("Later", (), {"time": staticmethod(lambda: time.time() + SESSION_TIME)}))
        assert client.get().status == 401
    assert client.post("sign-out").status == 303
    assert client.get().status == 401


@pytest.mark.parametrize("ledger_url", ["postgresql"], indirect=True)
def test_a_session_works_on_every_replica_until_the_token_changes(client, ledger_url, rig):
    with serving(ledger_url) as replica, serving(ledger_url, token="another") as changed:
        client.url = changed.url
        assert client.post("pause", EVERYTHING).status == 401
        client.url = replica.url
        assert client.post("pause", EVERYTHING).status == 303
    assert authors(rig) == ["Ada"]


def test_a_form_needs_its_sessions_token_and_this_origin(site, client, rig):
    another = Client(site.url).sign_in()
    for csrf in ("", "wrong", another.csrf):
        assert client.post("pause", EVERYTHING | {"csrf": csrf}).status == 403
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": f"{site.url}.example"},
        {"Origin": site.url, "Sec_Fetch_Site": "same-site"},
        {"Sec_Fetch_Site": "cross-site", "Authorization": f"Bearer {TOKEN}"},
    ):
        assert client.post("pause", EVERYTHING, **headers).status == 403
        assert client.post("sign-in", {"name": "Eve", "token": TOKEN}, **headers).status == 403
    assert client.get("pause", **EVERYTHING, csrf=client.csrf).status == 404
    assert not authors(rig)
    assert client.post("pause", EVERYTHING, Origin=site.url).status == 303
    assert authors(rig) == ["Ada"]


def test_the_bearer_token_is_enough(site, rig):
    script, bearer = Client(site.url), {"Authorization": f"Bearer {TOKEN}"}
    answer = script.request("GET", "/console/", **bearer)
    assert answer.status == 200
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert script.post("pause", EVERYTHING, **bearer).status == 303
    assert authors(rig) == ["the API token"]
