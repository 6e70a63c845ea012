"""The pages of a fleet that the real loop deploys on the test cluster."""

import re

from playwright.sync_api import expect

from reconciler.controller.state_directory import StateDirectory
from reconciler.git.plumbing.remote import Remote
from tests.backends.kubernetes.conftest import healthy, make_rig  # noqa: F401
from tests.cluster.scripts import Hangs, Serves
from tests.gateway.dashboard.test_pages import region, row_of
from tests.gateway.scripted import Scripted
from tests.gateway.site import Site


def test_prices_and_the_meter_show_and_a_model_with_no_ready_pod_is_down(site, make_rig, healthy, visit, tmp_path):  # noqa: F811
    def restart(server):
        healthy(server=server)
        for pod in site.list("Pod"):
            if "batch.kubernetes.io/job-name" not in pod["metadata"]["labels"]:
                site.cluster.kubelet.kill(site.namespace, pod["metadata"]["name"])

    rig, gpus = make_rig(), [{"name": "NVIDIA L40S", "price_per_hour": 2}]
    rig.configure(kubernetes={"gpus": gpus, "gpu_budget": 4, "workload": "deployment"})
    rig.submit("a")
    rig.settle()
    gateway = Site(tmp_path / "gateway")
    gateway.home = StateDirectory(tmp_path / "state", Remote(str(rig.work)), tmp_path)
    with Scripted() as server, gateway.gateway() as front:
        restart(Serves(server.server_port))
        page = visit(front)
        expect(page.get_by_text("1 of 1 submission serving on Kubernetes")).to_be_visible()
        expect(region(page, "GPUs")).to_contain_text(re.compile("1 of 4 in use.*3 free.*48.00 a day"))
        meter, used = (page.locator(part).bounding_box()["width"] for part in (".meter", ".meter span"))
        assert round(meter / used) == 4

        restart(Hangs())
        expect(page.get_by_text("0 of 1 submission serving on Kubernetes · 1 down")).to_be_visible()
        expect(row_of(page, "a")).to_contain_text(re.compile("deployed.*down"))
        rig.run_until(lambda _: rig.record().serving is None)
        row_of(page, "a").get_by_role("link").click()
        expect(region(page, "Now")).to_contain_text(re.compile("^down.*is not ready"))
        expect(region(page, "Cost")).to_contain_text("48.00 a day")
        healthy(server=Serves(server.server_port))
        expect(region(page, "Now")).to_contain_text(re.compile("^serving"))
