"""The watched copy against the real API server, with the watch itself held up, cut or refused."""

import json
import queue
import threading
from contextlib import closing

import pytest

from reconciler.backends.kubernetes.client import api
from reconciler.backends.kubernetes.client import informer as watches
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.informer import Informer
from reconciler.backends.kubernetes.client.kinds import SERVICES
from reconciler.faults import Outage
from tests.cluster.processes import until
from tests.cluster.watches import Server


class Tapped(Api):
    """While `flowing` is clear no event gets through. `cut` then makes the next one break the watch."""

    lists, watches, cut, down = 0, 0, False, False

    def __init__(self, namespace):
        super().__init__(namespace)
        self.flowing = threading.Event()
        self.flowing.set()

    def pages(self, kind, **selectors):
        self.lists += 1
        for page in super().pages(kind, **selectors):
            yield page
            if self.down:
                raise Outage("ClusterUnreachable", "down")

    def watch(self, *arguments):
        self.watches += 1
        for event in super().watch(*arguments):
            self.flowing.wait()
            if self.cut:
                raise Outage("ClusterUnreachable", "cut")
            yield event


class Subject:
    def __init__(self, site):
        self.site, self.api, self.woken = site, Tapped(site.namespace), queue.Queue()
        self.informers = Informer(self.api, SERVICES, "reconciler/fleet=test")
        self.informers.follow(lambda: self.woken.put(None))

    def close(self):
        self.informers.close()
        self.api.flowing.set()

    def names(self):
        return sorted(found["metadata"]["name"] for found in self.informers.read())

    def someone_creates(self, name):
        return self.site.cluster.create(self.site.namespace, service(name))

    def we_apply(self, name, **annotations):
        self.informers.apply(lambda: self.api.apply(SERVICES, service(name, annotations), "test"))


def service(name, annotations=None):
    metadata = {"name": name, "labels": {"reconciler/fleet": "test"}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}}


@pytest.fixture
def subject(site):
    with closing(Subject(site)) as made:
        made.someone_creates("a")
        assert made.names() == ["a"]
        yield made


def test_a_change_is_in_the_copy_when_it_wakes_the_loop(site, subject):
    subject.someone_creates("b")
    subject.woken.get(timeout=60)
    assert subject.names() == ["a", "b"]
    site.patch("Service", "a", {"metadata": {"labels": None}})
    subject.woken.get(timeout=60)
    assert (subject.names(), subject.api.lists) == (["b"], 1)


@pytest.mark.parametrize("watch", ["flows", "hangs"])
def test_a_read_has_our_own_writes(subject, monkeypatch, watch):
    if watch == "hangs":
        monkeypatch.setattr(watches, "CATCH_UP_SECONDS", 0.05)
        subject.api.flowing.clear()
    subject.we_apply("b")
    assert subject.names() == ["a", "b"]
    subject.informers.delete(min(subject.informers.read(), key=lambda found: found["metadata"]["name"]), "Background")
    assert (subject.names(), subject.api.lists) == (["b"], 1 if watch == "flows" else 3)


def test_a_write_whose_reply_is_lost_is_seen(subject):
    def write():
        subject.someone_creates("b")
        raise Outage("ClusterUnreachable", "no reply")

    subject.api.flowing.clear()
    with pytest.raises(Outage):
        subject.informers.apply(write)
    assert subject.names() == ["a", "b"]


def test_a_silent_watch_is_not_believed(subject, monkeypatch):
    subject.api.flowing.clear()
    subject.someone_creates("b")
    monkeypatch.setattr(api, "SILENCE_SECONDS", 1e-6)
    assert subject.names() == ["a", "b"]


def test_a_refresh_overtakes_a_hanging_watch_whose_older_events_do_not_undo_it(site, subject):
    def notes():
        return [found["metadata"]["annotations"]["note"] for found in subject.informers.last_known()]

    seen = queue.Queue()
    subject.informers.follow(lambda: seen.put(notes()))
    subject.api.flowing.clear()
    for note in ("old", "new"):
        site.patch("Service", "a", {"metadata": {"annotations": {"note": note}}})
    assert subject.informers.refresh("a")
    assert notes() == ["new"]
    subject.api.flowing.set()
    assert [seen.get(timeout=60), seen.get(timeout=60)] == [["new"], ["new"]]
    site.patch("Service", "a", {"metadata": {"annotations": {"note": "newer"}}})
    assert seen.get(timeout=60) == ["newer"]


def test_a_refresh_drops_what_is_no_longer_ours_and_is_rationed_by_object(site, subject, monkeypatch):
    monkeypatch.setattr(watches, "REFRESH_SECONDS", 3600)
    subject.api.flowing.clear()
    site.patch("Service", "a", {"metadata": {"labels": None}})
    assert [subject.informers.refresh(name) for name in "aab"] == [True, False, True]
    assert (subject.names(), subject.api.lists) == ([], 3)


def test_after_a_broken_watch_a_read_is_a_whole_list_or_fails(subject, monkeypatch):
    monkeypatch.setattr(watches, "RECONNECT_SECONDS", 0)
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    subject.api.cut = subject.api.down = True
    subject.someone_creates("b")
    subject.woken.get(timeout=60)
    for _ in range(2):
        with pytest.raises(Outage):
            subject.names()
    subject.api.cut = subject.api.down = False
    assert subject.names() == ["a", "b"]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}\n', "too old"),
        (b'{"type":"ADDED","obj', "broke off"),
        (b"<html>\n", "not JSON"),
    ],
)
def test_a_watch_that_does_not_end_in_good_order_fails(tmp_path, monkeypatch, answer, said):
    with Server(lambda request: request.reply(200, answer)) as server:
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server.url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        with pytest.raises(Outage, match=said):
            list(Api("test").watch(SERVICES, "", 1))


def test_a_watch_that_the_server_ends_goes_on_without_a_list(site, monkeypatch):
    monkeypatch.setattr(api, "WATCH_SECONDS", 1)
    with closing(Subject(site)) as subject:
        assert subject.names() == []
        until(lambda: subject.api.watches > 1)
        subject.someone_creates("a")
        subject.woken.get(timeout=60)
        assert (subject.names(), subject.api.lists) == (["a"], 1)


def test_any_text_is_applied_as_it_is(site, subject):
    text = 'a: "b" \\U0001 \\ # \x00\x7f\x85\u2028\ufeff é \U0001f600\n\t'
    subject.we_apply("b", note=text)
    assert site.get("Service", "b")["metadata"]["annotations"] == {"note": text}


def test_a_converged_pass_makes_one_request_whatever_the_fleets_size(deployed, monkeypatch):
    requests, real = [], Api.request

    def request(self, method, kind, *arguments, **options):
        requests.append((method, kind.plural))
        return real(self, method, kind, *arguments, **options)

    def of_a_pass():
        deployed.run_until(lambda decision: decision.converged)
        requests.clear()
        assert deployed.controller.run_pass().converged
        return list(requests)

    monkeypatch.setattr(Api, "request", request)
    of_one = of_a_pass()
    deployed.submit("b")
    assert of_one == of_a_pass() == [("GET", "jobs")]
