"""KServe, the kubelet and every model server, in one small process, for pods that are ready and answer at once.

It makes the same Deployment and Service as the tests' stand-in. The Deployment controller and the scheduler are real.
"""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import yaml

from tests.checks.server import count_words_and_marks
from tests.cluster.api import Api, ApiError
from tests.cluster.container import now
from tests.cluster.kserve import status_of
from tests.cluster.predictor import children
from tests.cluster.watches import Threads, Watched, key


class StandIns:
    def __init__(self, api, namespace):
        self._api, self._namespace = api, namespace
        self._pool, threads = ThreadPoolExecutor(4), Threads()
        self._services = Watched(api, "InferenceService", self._once(lambda _: True, self._create))
        deployments = Watched(api, "Deployment", self._once(_available, self._report))
        run = self._once(lambda pod: pod["spec"].get("nodeName"), self._run)
        end = self._once(lambda pod: "deletionTimestamp" in pod["metadata"], self._end)
        pods = Watched(api, "Pod", lambda pod: (run(pod), end(pod)))
        for watched in (self._services, deployments, pods):
            threads.repeat(watched.follow)

    def _once(self, is_due, work):
        done = set()

        def changed(doc):
            if key(doc)[0] == self._namespace and doc["metadata"]["uid"] not in done and is_due(doc):
                done.add(doc["metadata"]["uid"])
                self._pool.submit(self._logged, work, doc)

        return changed

    def _logged(self, work, doc):
        try:
            work(doc)
        except (ApiError, KeyError) as error:
            print(key(doc), repr(error), file=sys.stderr, flush=True)

    def _create(self, service):
        for child in children(service, 0)[:2]:  # one replica needs no autoscaler
            self._api.create(self._namespace, child)

    def _run(self, pod):
        running = {"ready": True, "restartCount": 0, "imageID": "", "state": {"running": {"startedAt": now()}}}
        ready = [{"type": kind, "status": "True", "lastTransitionTime": now()} for kind in ("ContainersReady", "Ready")]
        status = {
            "phase": "Running",
            "conditions": pod["status"].get("conditions", []) + ready,
            "containerStatuses": [
                running | {"name": c["name"], "image": c["image"]} for c in pod["spec"]["containers"]
            ],
        }
        self._api.patch("Pod", *key(pod), {"status": status}, status=True)

    def _end(self, pod):
        self._api.delete("Pod", *key(pod), gracePeriodSeconds=0)

    def _report(self, deployment):
        service = self._services.objects[self._namespace, deployment["metadata"]["ownerReferences"][0]["name"]]
        status = status_of(service, _available(deployment), deployment["status"]["observedGeneration"], [])
        self._api.patch("InferenceService", *key(service), {"status": status}, status=True)


def _available(deployment):
    conditions = deployment["status"].get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == ("Available", "True")), None)


def _completion(body):
    turns = body.get("messages", [])
    tokens = count_words_and_marks(body.get("prompt") or "".join(f"<{m['role']}\n{m['content']}>\n" for m in turns))
    text = "It was a long winter."
    choice = {"message": {"role": "assistant", "content": text}} if turns else {"text": text}
    choices = [choice | {"index": index, "finish_reason": "stop"} for index in range(body["n"])]
    return {"choices": choices, "usage": {"prompt_tokens": tokens}}


async def _answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
            body = await reader.readexactly(length)
            reply = json.dumps(_completion(json.loads(body)) if body else {"data": []}).encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))
    writer.close()


async def main(kubeconfig, namespace, port):
    """`port` takes the place of every Service, for a client that has it as its HTTP proxy."""
    config, api = yaml.safe_load(Path(kubeconfig).read_text()), Api()
    cluster = config["clusters"][0]["cluster"]
    api.connect(cluster["server"], cluster["certificate-authority"], config["users"][0]["user"]["token"])
    server = await asyncio.start_server(_answer, "127.0.0.1", int(port))
    StandIns(api, namespace)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
