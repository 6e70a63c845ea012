import pytest

from reconciler.backends.logs import with_log
from reconciler.redaction import MARK, environment_secrets, redact

BODY = "a1B2" * 9


@pytest.mark.parametrize(
    "form",
    [
        "401 for hf_{}",
        "ghp_{} was refused",
        "github_pat_{}",
        "xoxb-{}",
        "Authorization: Bearer {}",
        "{{'authorization': 'Basic {}=='}}",
        "sent bearer {}",
        "GET https://s3.test/a?X-Amz-Credential={0}%2F1&X-Amz-Signature={0}&part=1",
        "https://cdn.test/a?Expires=1&Signature={}",
        "https://a.test/b?access_token={}",
        "https://bot:p@{}@git.test/fleet.git",
        "ssh://bot:{}@git.test/fleet.git",
        "https://hooks.slack.com/services/T0/B0/{}",
        "aws_secret_access_key = {}",
        "eyJ{0}.{0}.{0}",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_known_shapes_go_and_a_second_redaction_changes_nothing(form):
    clean = redact(form.format(BODY))
    assert "a1B2" not in clean
    assert MARK in clean
    assert redact(clean) == clean


def test_an_aws_key_id_goes():
    assert redact("key AKIA" + "A1" * 8 + " is unknown") == f"key {MARK} is unknown"


@pytest.mark.parametrize(
    "text",
    [
        "ssh://git@git.test/fleet.git at 12fd25f77366fa6b3b4b768ec3050bf629380bac",
        "hf_hub_download: eos_token=<|endoftext|>, max_tokens=123456789. Set HF_TOKEN.",
        "Bearer authentication failed at http://127.0.0.1:8000/v1/completions",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def test_values_of_secret_variables_go_even_where_a_log_line_is_cut(monkeypatch, tmp_path, request):
    request.addfinalizer(environment_secrets.cache_clear)
    environment_secrets.cache_clear()
    for name, value in {"AWS_SECRET_ACCESS_KEY": "/open+sesame", "A_TOKEN": "no", "A_KEY": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    assert redact(f"no /open+sesame %2Fopen%2Bsesame in {tmp_path}") == f"no {MARK} {MARK} in {tmp_path}"
    assert "open" not in with_log("It died.", "x" * 394 + "/open+sesame")


@pytest.fixture
def setenv(monkeypatch):
    environment_secrets.cache_clear()
    yield monkeypatch.setenv
    environment_secrets.cache_clear()


@pytest.mark.parametrize("name", ["RECONCILER_API_KEYS", "DEPLOY_TOKENS", "webhook_secrets", "SIGNING_KEYS"])
@pytest.mark.parametrize("separator", [",", ", ", " ", "\n"])
def test_each_item_of_a_list_of_secrets_goes(setenv, name, separator):
    setenv(name, separator.join(["open-sesame", "open-sesame/2", "abracadabra"]))
    assert redact("abracadabra or open-sesame/2 or open-sesame%2F2") == f"{MARK} or {MARK} or {MARK}"


def test_a_short_key_of_the_gateway_goes_where_it_is_a_whole_word(setenv):
    setenv("RECONCILER_API_KEYS", "red,red-2")
    assert redact(redact("key 'red-2' or red is required")) == f"key '{MARK}' or {MARK} is required"


def test_the_words_of_a_passphrase_and_a_number_of_tokens_stay(setenv):
    setenv("A_PASSPHRASE", "connection refused again")
    setenv("MAX_TOKENS", "100000000")
    assert redact("connection lost after 100000000 bytes") == "connection lost after 100000000 bytes"
