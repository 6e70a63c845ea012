"""A stand-in for cluster DNS and kube-proxy: an HTTP proxy that takes a Service's name to one of its ready pods.

As with kube-proxy, a connection stays with the pod that it was first given, also once that has left the Service.
"""

import random
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tests.cluster.watches import Server, Watched

SERVICE = re.compile(r"([a-z0-9-]+)\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?")
HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "transfer-encoding"}


class UnroutableError(Exception):
    """Its arguments are the status and the reason."""


class Proxy:
    def __init__(self, cluster, stack):
        self._cluster = cluster
        self._services = Watched(cluster, "Service", lambda _: None)
        cluster.threads.repeat(self._services.follow)
        self.url = stack.enter_context(Server(self._answer)).url

    def _answer(self, request):
        url = urlsplit(request.path)
        try:
            given = vars(request).setdefault("pods", {})  # the handler lives as long as the connection
            pod, port = given.get(url.netloc, (None, None))
            # A pod that has ended has closed its connections, so the client would have made a new one.
            if not (pod and pod.listens_on(port)):
                _, port = given[url.netloc] = self._route(url)
        except UnroutableError as error:
            return request.reply(error.args[0], error.args[1].encode())
        with closing(HTTPConnection("127.0.0.1", port)) as pod:
            headers = {name: value for name, value in request.headers.items() if name.lower() not in HOP_BY_HOP}
            try:
                pod.request(request.command, url._replace(scheme="", netloc="").geturl(), request.body, headers)
                reply = pod.getresponse()
            except (OSError, HTTPException) as error:
                return request.reply(502, f"the pod behind {url.hostname} did not answer: {error}".encode())
            return _relay(reply, request)

    def _route(self, url):
        named = url.scheme == "http" and SERVICE.fullmatch(url.hostname or "")
        service = named and self._services.objects.get((named[2], named[1]))
        if not service:
            raise UnroutableError(502, f"{url.hostname} is no Service of this cluster")
        spec = service["spec"]
        targets = [port["targetPort"] for port in spec.get("ports", []) if port["port"] == (url.port or 80)]
        if not targets:
            raise UnroutableError(502, f"{url.hostname} has no port {url.port or 80}")
        kubelet = self._cluster.kubelet
        pods = [
            kubelet.running.get(pod["metadata"]["uid"])
            for pod in list(kubelet.pods.objects.values())
            if pod["metadata"]["namespace"] == named[2] and _is_endpoint(pod, spec.get("selector"))
        ]
        if not any(pods):
            raise UnroutableError(503, f"{url.hostname} has no ready pod")
        pod = random.choice([pod for pod in pods if pod])
        if not (port := pod.port(targets[0])):
            raise UnroutableError(502, f"nothing listens on port {targets[0]} of the pod behind {url.hostname}")
        return pod, port


def _is_endpoint(pod, selector):
    meta = pod["metadata"]
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))
    return selector and selector.items() <= meta.get("labels", {}).items() and ready and "deletionTimestamp" not in meta


def _relay(reply, request):
    chunked = reply.length is None
    request.send_response_only(reply.status)
    for name, value in reply.getheaders():
        if name.lower() not in HOP_BY_HOP:
            request.send_header(name, value)
    if chunked:
        request.send_header("Transfer-Encoding", "chunked")
    request.end_headers()
    try:
        while data := reply.read1(65536):
            request.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
    except HTTPException:
        request.close_connection = True
        return
    if chunked:
        request.wfile.write(b"0\r\n\r\n")
    elif reply.length:
        request.close_connection = True
