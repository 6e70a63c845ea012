"""Submissions that share a server, which knows none of them by its id."""

import openai
import pytest

from reconciler.gateway.routing import upstream
from tests.cli.user import until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

SHARED = {"name": "tiny-1", "owner": "shared:tiny"}
ADAPTER = SHARED | {"artifact": "a" * 24, "base_artifact": "b" * 24}


@pytest.fixture
def server():
    with Scripted() as server:
        yield server


@pytest.fixture
def site(tmp_path, server):
    site = Site(tmp_path)
    site.promote("variant", server.url, plan=SHARED, **FORMATTED)
    site.promote("tuned", server.url, plan=ADAPTER, **FORMATTED)
    return site


@pytest.mark.parametrize(("id", "name"), [("variant", "shared:tiny"), ("tuned", "a" * 24)])
def test_the_server_gets_its_name_for_the_model_and_the_client_sees_only_its_own(site, server, id, name):
    with site.gateway() as front:
        assert {front.chat(id).model, *(chunk.model for chunk in front.chat(id, stream=True))} == {id}
        server.status, server.complaint = 400, f"{name} of shared:tiny is displeased"
        with pytest.raises(openai.BadRequestError, match=f"refuses: {id} of {id} is displeased"):
            front.chat(id)
    assert [body["model"] for body in server.asked] == [name] * 3


def test_a_shared_reward_model_is_asked_by_its_servers_name(site, server):
    site.promote("judge", server.url, plan={"owner": "shared:reward"}, task="classify")
    site.promote("a", server.url, reward_model="judge", generation_params={"best_of": 3}, **FORMATTED)
    with site.gateway() as front:
        assert front.chat().choices[0].message.content == " reply 2"
    assert [body["model"] for body in server.asked] == ["a", "shared:reward"]


def test_adapters_count_with_the_tokenizer_of_their_base(site, server, model_folders):
    def counts_locally(id):
        before = len(server.counted)
        front.chat(id, "Größe")
        return len(server.counted) == before

    tokenizer = next(model_folders.glob("acme/tiny/**/tokenizer.json"))
    site.promote("other", server.url, tokenizer, plan=ADAPTER | {"artifact": "c" * 24}, **FORMATTED)
    with site.gateway() as front:
        until(lambda: counts_locally("other"))
        assert counts_locally("tuned")


def test_an_adapter_is_asked_for_again_while_a_replica_catches_up(site, server, monkeypatch):
    monkeypatch.setattr(upstream, "ADAPTER_PAUSE_SECONDS", 0.01)
    with site.gateway() as front:
        server.missing = 12
        assert front.chat("tuned").choices
        monkeypatch.setattr(upstream, "ADAPTER_SECONDS", 0)
        server.missing = 12
        with pytest.raises(openai.InternalServerError, match="does not have the adapter") as caught:
            front.chat("tuned")
    assert (caught.value.status_code, server.missing) == (503, 11)
