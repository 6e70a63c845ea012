import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.backends.kubernetes.rendering.templates import TemplateError
from reconciler.core import names
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Pin
from reconciler.core.types.refs import OperationRef
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.spec.fleet import File
from reconciler.stored.v1.yaml_text import dump_yaml
from tests.sizing.test_fit import MISTRAL

MODEL, KEY = Model("acme/tiny", "c" * 40, None, 0), "a" * 24
SERVER = "inferenceservice.yaml.j2"
IDS = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,62}", fullmatch=True)


def planner(templates=(), **kubernetes):
    settings = {"name": "test", "store": {"url": "s3://models"}, "kubernetes": kubernetes}
    overrides = {name: File(name, text.encode()) for name, text in dict(templates).items()}
    return KubernetesPlanner(build_settings(settings), overrides)


PLAIN = planner()


def plan(using=PLAIN, **fields):
    return using.workload(build_submission("a", {"model_repo": MODEL.repo} | fields), Pin(MODEL, None, 0), KEY)


def server(plan):
    return plan.manifest["spec"]["predictor"]["containers"][0]


def test_the_service_hash_is_frozen_since_a_change_restarts_every_model():
    assert plan().hash == "3e3612ba894f7119b47a6c4e"


def test_a_server_asks_for_its_disk_and_finishes_its_replies_and_takes_the_operators_flags():
    flags = {"async-scheduling": True, "enable-log-requests": False, "structured-outputs-config": '{"backend": "a"}'}
    pin = Pin(replace(MODEL, shape=MISTRAL), None, 0)
    made = planner(server={"args": flags}).workload(build_submission("a", {"model_repo": MODEL.repo}), pin, KEY)
    assert server(made)["resources"]["requests"]["ephemeral-storage"] == "51Gi"
    assert made.manifest["spec"]["predictor"]["terminationGracePeriodSeconds"] > 120 + 5
    wanted = {"--shutdown-timeout=120", "--async-scheduling", "--no-enable-log-requests"}
    assert {*wanted, '--structured-outputs-config={"backend": "a"}'} <= set(server(made)["args"])


def test_a_deployment_runs_the_pod_of_the_inference_service():
    theirs, ours = (
        plan().manifest["spec"]["predictor"],
        plan(planner(workload="deployment")).manifest["spec"]["template"]["spec"],
    )
    differing = lambda a, b: {key for key in a.keys() | b.keys() if a.get(key) != b.get(key)}  # noqa: E731
    assert differing(theirs, ours) == {"minReplicas", "maxReplicas", "initContainers", "containers", "volumes"}
    assert differing(theirs["containers"][0], ours["containers"][0]) == {"name", "env", "volumeMounts"}


def test_keda_scales_a_deployment_on_its_own_pods_requests():
    using = planner(workload="deployment", autoscaler="keda", keda={"prometheus_url": "http://prometheus:9090"})
    made = plan(using, serving={"max_replicas": 3})
    assert [each["kind"] for each in made.companions] == ["Service", "PodDisruptionBudget", "ScaledObject"]
    pods = f'{{namespace="reconciler",pod=~"{made.name}-.+"}}'
    [trigger] = made.companions[-1]["spec"]["triggers"]
    assert (
        trigger["metadata"]["query"] == f"sum(vllm:num_requests_running{pods}) + sum(vllm:num_requests_waiting{pods})"
    )
    assert (made.hash, made.gpus) == (plan(using).hash, 3)


def test_names_and_replica_bounds_leave_the_hash_alone():
    assert plan(model_name="Other", serving={"replicas": 2, "max_replicas": 5}).hash == plan().hash
    assert plan(serving={"args": {"seed": 1}}).hash != plan().hash


def test_gpus_give_tensor_parallelism_node_selection_and_shared_memory():
    kinds = [{"name": "NVIDIA L40S"}, {"name": "big", "node_selector": {"pool": "h100"}}]
    first = plan(planner(gpus=kinds))
    chosen = plan(planner(gpus=kinds), serving={"gpu": "Big", "gpu_count": 4, "max_replicas": 3})
    assert first.manifest["spec"]["predictor"]["nodeSelector"] == {"nvidia.com/gpu.product": "NVIDIA-L40S"}
    assert chosen.manifest["spec"]["predictor"]["nodeSelector"] == {"pool": "h100"}
    assert {"--tensor-parallel-size=4", "--max-model-len=1088"} <= set(server(chosen)["args"])
    assert chosen.manifest["spec"]["predictor"]["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Gi"}
    assert (first.gpu_counts, chosen.gpu_counts, chosen.gpus) == ({"NVIDIA L40S": 1}, {"big": 4}, 12)


def test_a_job_takes_a_gpu_when_it_needs_one_or_is_told_to_and_its_credentials_by_reference():
    job = planner(job={"gpu": True}, secrets={"s3": "keys", "hub": "token"}).pack_job(MODEL, "fp8", KEY)
    [container] = job.manifest["spec"]["template"]["spec"]["containers"]
    assert (job.gpus, PLAIN.pack_job(MODEL, "fp8", KEY).gpus, planner().pack_job(MODEL, "int4-gptq", KEY).gpus) == (
        1,
        0,
        1,
    )
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert container["env"][-1]["valueFrom"] == {"secretKeyRef": {"name": "token", "key": "HF_TOKEN"}}


@pytest.mark.parametrize(
    ("command", "secrets"),
    [
        ("publish s3://models/a --to=ours", {"s3-keys", "hub-token"}),
        ("score URL --conversations=s3://texts/a", {"s3-keys"}),
        ("score URL", set()),
        ("profile URL", set()),
    ],
)
def test_a_job_gets_only_the_secrets_that_it_uses(command, secrets):
    job = planner(secrets={"s3": "s3-keys", "hub": "hub-token"}).auxiliary_job(
        OperationRef(command.split()[0], KEY), MODEL, KEY, command.split()
    )
    assert set(re.findall("s3-keys|hub-token", str(job.manifest))) == secrets


@given(st.lists(IDS, min_size=2, max_size=2, unique=True), st.integers(1, 36))
def test_any_two_ids_give_valid_and_distinct_names(ids, namespace_length):
    namespace = "n" * namespace_length
    services = [names.workload_name("test", id, "hash", namespace) for id in ids]
    made = [*services, *(names.address_name("test", id) for id in ids)]
    assert len(set(made)) == 4
    for name in (*made, *(f"{service}-predictor-{namespace}" for service in services)):
        assert re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name)


WITH_TEXT = planner(
    {SERVER: 'metadata: {annotations: {bare: {{ submission.model_name }}, quoted: "<{{ submission.model_name }}>"}}'}
)


@given(st.text(min_size=1) | st.sampled_from(["1e3", "null", "a: b\nkind: Pod", "{{ 7 * 7 }}", '"', "text_0x41_"]))
def test_text_stays_text_wherever_a_template_puts_it(text):
    made = plan(WITH_TEXT, model_name=text)
    service, address = yaml.safe_load_all(dump_yaml(made.manifest, made.address))
    notes = service["metadata"]["annotations"]
    assert (notes["bare"], notes["quoted"]) == (text, f"<{text}>")
    assert address["metadata"]["annotations"]["reconciler/model-name"] == text


def test_text_in_a_container_cannot_read_its_variables():
    patch = "spec: {predictor: {containers: [{name: kserve-container, args: [{{ submission.model_name }}, $(HOME)]}]}}"
    assert server(plan(planner({SERVER: patch}), model_name="$(HF_TOKEN)"))["args"] == ["$$(HF_TOKEN)", "$(HOME)"]


def test_an_override_with_no_kind_is_a_patch():
    patch = """
    spec:
      predictor:
        tolerations: null
        containers: [{name: kserve-container, env: [{name: HOME, value: /tmp}, {name: NEW, value: "1"}]}]
    """
    made = plan(planner({SERVER: patch}))
    env = {entry["name"]: entry["value"] for entry in server(made)["env"]}
    assert (env["HOME"], env["NEW"], env["HF_HUB_OFFLINE"]) == ("/tmp", "1", "1")
    assert "tolerations" not in made.manifest["spec"]["predictor"]
    assert server(made)["args"] == server(plan())["args"]


def test_an_override_with_a_kind_replaces_all_but_whose_the_object_is():
    whole = """
    kind: InferenceService
    metadata: {name: mine, namespace: elsewhere, labels: {reconciler/fleet: other}}
    spec: {predictor: {model: {storageUri: {{ artifact.uri }}}}}
    """
    made = plan(planner({SERVER: whole}))
    metadata = made.manifest["metadata"]
    assert made.manifest["spec"] == {"predictor": {"model": {"storageUri": f"s3://models/test/{KEY}"}}}
    assert (metadata["name"], metadata["namespace"]) == (made.name, "reconciler")
    assert metadata["labels"]["reconciler/fleet"] == "test"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec:\n  a: {{ submision.id }}", ":2: 'submision' is undefined"),
        ("spec:\n\n  {% if %}", ":3: Expected an expression"),
        ("spec: {a: {{ args.__class__.__mro__ }}}", "unsafe"),
        ("spec: {a: {{ args.append(1) }}}", "unsafe"),
        ("{% include '../reconciler.yaml' %}", "reconciler.yaml"),
        ("spec: [", "not YAML"),
        ("kind: Pod\nspec: {}", "must give one InferenceService"),
        ("metadata: {labels: {a: 1}}", "must be text"),
    ],
)
def test_a_faulty_template_is_named_with_its_cause(text, words):
    with pytest.raises(TemplateError, match=f"manifests/{SERVER}.*{words}"):
        plan(planner({SERVER: text}))


def test_the_gpus_are_those_that_fit_chooses():
    using, pin = planner(gpus=[{"name": "L40S"}]), Pin(replace(MODEL, shape=MISTRAL), None, 0)
    made = using.workload(build_submission("a", {"model_repo": MODEL.repo}), pin, KEY)
    assert (made.gpu_counts, "--tensor-parallel-size=2" in server(made)["args"]) == ({"L40S": 2}, True)
