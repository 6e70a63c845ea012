"""Chat templates are found and rendered as transformers does it."""

import pytest

from reconciler.prompts import chat_template
from reconciler.prompts.chat_template import ChatTemplate, read_chat_template
from tests.hub.checkpoints import CHATML, write_checkpoint

MESSAGES = [
    {"role": "user", "content": "<Grüße>"},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "?"},
]
IN_CONFIG = {"tokenizer_config.json": {"chat_template": "config"}}
NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]


def found_in(folder):
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return read_chat_template(names, lambda name: (folder / name).read_bytes())


@pytest.mark.parametrize(
    ("template", "files"),
    [
        ("{% for m in messages %}\n  {% generation %}\n{{ m.content }}{% endgeneration %}\n{% endfor %}", {}),
        ("{% for m in messages %}{% if loop.last %}{% break %}{% endif %}{{ m | tojson(indent=1) }}{% endfor %}", {}),
        ("{{ messages | tojson(true) }}{{ strftime_now('%Y') }}{{ tools }}{{ documents }}{{ bos_token }}", {}),
        ("{% macro m() %}{{ strftime_now('%Y') }}{% endmacro %}{{ m() }}\r\n", {}),
        ("file", IN_CONFIG),
        (None, IN_CONFIG),
        (None, {"tokenizer_config.json": {"chat_template": NAMED}}),
        (None, IN_CONFIG | {"additional_chat_templates/default.jinja": "additional"}),
        (CHATML, {"additional_chat_templates/tool_use.jinja": "tools", "chat_template.json": {"chat_template": "no"}}),
        ("{{ eos_token }}", {"special_tokens_map.json": {"eos_token": {"content": "<start>"}}}),
        ("{{ turn_token }}", {"tokenizer_config.json": {"extra_special_tokens": {"turn_token": "<end>"}}}),
    ],
)
def test_the_prompt_is_that_of_transformers(tmp_path, template, files):
    from transformers import AutoTokenizer

    folder = write_checkpoint(tmp_path / "m", template=template, files=files)
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        MESSAGES, tokenize=False, add_generation_prompt=True
    )
    assert found_in(folder).render(MESSAGES) == expected


def test_a_processors_template_comes_before_the_tokenizers(tmp_path):
    files = IN_CONFIG | {"chat_template.json": {"chat_template": "processor"}, "preprocessor_config.json": {}}
    assert found_in(write_checkpoint(tmp_path / "m", template=None, files=files)).render(MESSAGES) == "processor"


def test_a_template_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(chat_template, "MAX_RENDER_SECONDS", 0.05)
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(ValueError, match=r"takes more than 0\.05 s"):
        ChatTemplate(endless, "chat_template.jinja", {}).render(MESSAGES)
