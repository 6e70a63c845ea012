import jsonschema
import yaml

from reconciler.spec.defaults import schema
from reconciler.stored.v1.record import StoredRecord, decode_record, encode_record


def test_the_schema_describes_every_field_of_a_record():
    assert list(schema("record")["properties"]) == list(StoredRecord.__struct_fields__)


def test_every_record_of_a_lifecycle_fits_the_schema_and_reads_back_whole(rig):
    seen = []
    for fields in ({"formatter": {"bot_template": "é: {message}\n"}}, {"bogus": 1}, {"state": "inactive"}):
        rig.submit("a", **fields)
        rig.run_until(lambda decision: seen.append(rig.record()) or decision.converged)
    assert {record.status for record in seen} == {"pending", "deployed", "failed", "inactive"}
    for record in seen:
        jsonschema.validate(yaml.safe_load(encode_record(record)), schema("record"))
        assert decode_record(encode_record(record)) == record
