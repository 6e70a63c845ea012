import json

import pytest
import yaml
from jsonschema import Draft7Validator

from reconciler.spec.fleet import File
from reconciler.spec.loading.loader import load_fleet
from reconciler.spec.scaffolding.editors import schema_files

PATHS = {"settings": "reconciler.yaml", "submission": "submissions/a.yaml"}


@pytest.mark.parametrize(
    ("name", "text", "valid"),
    [
        ("settings", "", True),
        ("settings", "git:\ndefaults: {quantization: FP8, gates: {stress: {requests: 5}}}", True),
        ("settings", "kubernetes: {gpus: [NVIDIA L40S, {name: NVIDIA H100}]}", True),
        ("settings", "defaults: {quantisation: fp8}", False),
        ("settings", "backend: cloud", False),
        ("submission", "model_repo: https://huggingface.co/a/b\nrevision: 1.10\nformatter:", True),
        ("submission", "model_repo: a/b\nredeploy: '2'\nserving: {args: {enforce-eager: 'Yes'}}", True),
        ("submission", "model_repo: a/b\nquantization: fp9", False),
        ("submission", "model_repo: a/b\ngeneration_params: {temperature: hot}", False),
        ("submission", "model_repo: a/b\ngeneration_params: {temperature: 9}", False),
        ("submission", "model_repo: b", False),
    ],
)
def test_an_editor_and_the_loader_agree(name, text, valid):
    schema = json.loads(schema_files()[f".schemas/{name}.json"])
    Draft7Validator.check_schema(schema)
    assert Draft7Validator(schema).is_valid(yaml.safe_load(text)) == valid
    findings = load_fleet([File(PATHS[name], text.encode())]).findings
    assert all(finding.severity != "error" for finding in findings) == valid
