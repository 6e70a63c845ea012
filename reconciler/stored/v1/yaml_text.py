"""Writes the YAML of records and manifests.

It feeds libyaml's emitter directly. PyYAML's own way there takes three times as long, which a first pass over a large
fleet would wait for.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec
import yaml
from yaml.representer import SafeRepresenter
from yaml.resolver import Resolver


class _Resolver(Resolver):
    """Also has quoted what other YAML readers, Kubernetes' among them, take for a number or a boolean: 12e4, 0o7, y."""


_Resolver.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?([\d_.]+([eE][-+]?\d+)?|0[oOxXbB]\w+))$"),
    list("yYnN-+.0123456789"),
)
_MAPPING = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
_SEQUENCE = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()


def dump_yaml(*documents: object) -> bytes:
    events: list[yaml.Event] = [yaml.StreamStartEvent()]
    for document in msgspec.json.decode(msgspec.json.encode(documents)):
        events += (yaml.DocumentStartEvent(), *_events(document), yaml.DocumentEndEvent())
    text: str = yaml.emit([*events, yaml.StreamEndEvent()], Dumper=yaml.CSafeDumper, allow_unicode=True, width=120)
    return text.encode()


def _events(value: object) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield _MAPPING[0]
        for key, item in value.items():
            yield _scalar(key)
            yield from _events(item)
        yield _MAPPING[1]
    elif isinstance(value, list):
        yield _SEQUENCE[0]
        for item in value:
            yield from _events(item)
        yield _SEQUENCE[1]
    else:
        yield _scalar.__wrapped__(value) if isinstance(value, float) else _scalar(value)  # a cache takes -0.0 for 0.0


@lru_cache(maxsize=1024, typed=True)
def _scalar(value: object) -> yaml.ScalarEvent:
    node = SafeRepresenter().represent_data(value)
    as_plain = _Resolver().resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
    return yaml.ScalarEvent(None, node.tag, (node.tag == as_plain, isinstance(value, str)), node.value)
