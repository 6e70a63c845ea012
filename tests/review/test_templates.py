"""What `validate` finds in a fleet's templates and server flags, with no cluster."""

import re

import pytest
import yaml

from reconciler.backends.kubernetes.client.api import model_fields
from reconciler.backends.kubernetes.rendering.linting import PREDICTOR
from reconciler.review.templates import check_templates
from reconciler.spec.fleet import File
from reconciler.spec.loading.loader import load_fleet
from tests.cluster.control_plane import crd_files
from tests.helm import CHART

MANIFESTS = CHART.parents[1] / "manifests"


def findings(templates=(), submission=(), **kubernetes):
    settings = {"name": "a", "backend": "kubernetes", "store": {"url": "s3://models"}, "kubernetes": kubernetes}
    texts = {
        "reconciler.yaml": yaml.safe_dump(settings),
        "submissions/a.yaml": yaml.safe_dump({"model_repo": "a/b", **dict(submission)}),
    }
    texts |= {f"manifests/{name}.yaml.j2": text for name, text in dict(templates).items()}
    files = {path: File(path, text.encode()) for path, text in texts.items()}
    fleet = load_fleet(files.values())
    return [(each.severity, each.message) for each in (*fleet.findings, *check_templates(fleet, files))]


def server(fields):
    return f"spec: {{predictor: {{containers: [{{name: kserve-container, {fields}}}]}}}}"


@pytest.mark.parametrize(
    ("name", "patch", "words"),
    [
        ("inferenceservice", "spec: {predictor: {scaleMetrik: concurrency}}", 'no field "scaleMetrik".*scaleMetric'),
        ("inferenceservice", "spec: {predictor: {scaleMetric: concurrency}}", "Standard mode.*autoscaler: keda"),
        ("inferenceservice", "metadata: {labels: {model: {{ submission.model_repo }}}}", 'labels.model is "a/b"'),
        ("inferenceservice", 'metadata: {annotations: {"an owner": me}}', 'the key "an owner"'),
        ("inferenceservice", server("args: [--enforce-eager]"), "model's path and --port=8080.*kubernetes.server.args"),
        ("inferenceservice", server("env: [{name: A, value: 1}]"), "value must be text"),
        ("inferenceservice", server("resources: {limits: {memory: 16GB}}"), "no quantity"),
        ("job", "spec: {template: {spec: {toleration: []}}}", 'no field "toleration"'),
        ("service", "spec: {ports: {port: 80}}", "must be a list"),
    ],
)
def test_a_patch_that_cannot_work_is_an_error(name, patch, words):
    [(severity, message)] = findings({name: patch})
    assert (severity, bool(re.search(words, message))) == ("error", True), message


@pytest.mark.parametrize("workload", ["inferenceservice", "deployment"])
@pytest.mark.parametrize("autoscaler", ["hpa", "keda"])
def test_copies_of_the_packaged_templates_have_no_error(workload, autoscaler):
    copies = {path.name.partition(".")[0]: path.read_text() for path in MANIFESTS.glob("[a-z]*.j2")}
    found = findings(
        copies,
        {"serving": {"max_replicas": 2}},
        workload=workload,
        autoscaler=autoscaler,
        keda={"prometheus_url": "http://p"},
    )
    warned = [words for words in ("will follow CPU", "has no effect") if any(words in message for _, message in found)]
    assert {severity for severity, _ in found} == {"warning"}
    assert warned == ["will follow CPU"] * (autoscaler == "hpa") + ["has no effect"]


def test_an_address_that_selects_kserves_pods_is_an_error_with_no_kserve():
    whole = "kind: Service\nspec: {selector: {serving.kserve.io/inferenceservice: {{ service }}}}"
    assert findings({"service": whole}) == []
    assert "misses the server's pods" in findings({"service": whole}, workload="deployment")[0][1]


@pytest.mark.parametrize(
    ("kubernetes", "words"),
    [
        ({"server": {"args": {"port": 1}}}, "the loop sets it"),
        ({"server": {"args": {"max_model_len": 1}}}, "defaults.serving.args"),
        ({"server": {"args": {"--async-scheduling": True}}}, "without dashes"),
        ({"autoscaler": "keda"}, "prometheus_url"),
    ],
)
def test_settings_that_cannot_work_are_an_error(kubernetes, words):
    [(severity, message)] = findings(**kubernetes)
    assert (severity, words in message) == ("error", True)


def test_no_field_of_the_crds_predictor_is_taken_for_unknown():
    [crd] = (yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in crd_files())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert spec["properties"]["predictor"]["properties"].keys() <= PREDICTOR.keys() | model_fields("V1PodSpec").keys()
