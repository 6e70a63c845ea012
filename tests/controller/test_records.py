import dataclasses

import jsonschema
import pytest
import yaml

from reconciler.core.types.record import Record, dump_yaml, load_record
from reconciler.faults import CannotRun
from reconciler.spec.defaults import schema


def test_the_schema_describes_every_field_of_a_record():
    assert list(schema("record")["properties"]) == [field.name for field in dataclasses.fields(Record)]


def test_every_record_of_a_lifecycle_fits_the_schema_and_reads_back_whole(rig):
    seen = []
    for fields in ({"formatter": {"bot_template": "é: {message}\n"}}, {"bogus": 1}, {"state": "inactive"}):
        rig.submit("a", **fields)
        rig.run_until(lambda decision: seen.append(rig.record()) or decision.converged)
    assert {record.status for record in seen} == {"pending", "deployed", "failed", "inactive"}
    for record in seen:
        jsonschema.validate(yaml.safe_load(dump_yaml(record)), schema("record"))
        assert load_record(dump_yaml(record)) == record


def test_a_record_of_a_newer_format_is_refused_and_not_overwritten():
    with pytest.raises(CannotRun, match="upgrade"):
        load_record(b"format: 2\n")
