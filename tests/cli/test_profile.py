import json
import sys
import threading
from xml.etree import ElementTree

import msgspec
import pytest

from reconciler.cli import main
from reconciler.core.types.measures import Profile
from reconciler.spec.defaults import build_submission
from tests.checks.server import CHAT, TEXT, Handler, Raw, Server, closed_port, error

ROLE, WORD = {"choices": [{"delta": {"role": "assistant"}}]}, {"choices": [{"delta": {"content": "Snow"}}]}
POINT = {"batch_size": 1, "throughput": 2.0, "latency_mean": 0.5, "latency_p50": 0.5, "latency_p90": 0.5}
RESUME = "--resume=" + json.dumps({"latencies": [POINT]})


def events(*chunks, end=b"data: [DONE]\n\n"):
    return Raw(200, b"".join(b"data: %s\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks) + end)


def streaming(call):
    if call.body.get("stream"):
        usage = [{"choices": [], "usage": {"completion_tokens": 7}}] if "stream_options" in call.body else []
        return events(ROLE, WORD, WORD, *usage)
    return None


class Streams(Handler):
    def respond(self, body):
        self.streams = bool(body and body.get("stream"))
        super().respond(body)

    def end_headers(self):
        if self.streams:
            self.send_header("Content-Type", "text/event-stream")
        super().end_headers()


class Streaming(Server):
    def __init__(self, script=streaming, **options):
        super().__init__(script, **options)
        self.RequestHandlerClass = Streams


@pytest.fixture
def profile(monkeypatch, capsys):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def run(url, *options):
        small = ["--samples=4", "--max-batch-size=5", "--max-input-tokens=128", "--max-latency-seconds=60"]
        monkeypatch.setattr(sys, "argv", ["reconciler", "profile", url, *small, *map(str, options)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def job(**fields):
    submission = build_submission("smol_v1", {"model_repo": "acme/smol", **fields})
    return f"--submission={msgspec.json.encode(submission).decode()}"


def test_it_prints_a_table_and_saves_a_plot_in_which_the_models_name_stays_text(profile, tmp_path):
    with Streaming(models=("<b>&\0",)) as server:
        code, out, _ = profile(server.url + "/v1", "--plot", tmp_path / "sweep.svg")
    header, *rows, _, verdict = out.splitlines()
    assert (code, header.split()[:2]) == (0, ["batch", "requests/s"])
    assert [row.split()[0] for row in rows] == ["1", "5"]
    assert verdict.startswith("Best within 60 s: ")
    assert {"<b>&", "first token", verdict} <= {
        text.strip("● ") for text in ElementTree.parse(tmp_path / "sweep.svg").getroot().itertext()
    }


@pytest.mark.parametrize(("refused", "tokens"), [(None, 7), ("stream_options", 2), ("stream", None)])
def test_it_streams_and_counts_tokens_as_far_as_the_server_allows(profile, refused, tokens):
    with Streaming(lambda call: error(400, "unknown field") if refused in call.body else streaming(call)) as server:
        code, out, _ = profile(server.url, "--format=json")
    assert code == 0
    for point in msgspec.json.decode(out, type=Profile).latencies:
        if tokens:
            assert point.tokens_per_second == pytest.approx(tokens * point.throughput, rel=0.002)
            assert 0 < point.time_to_first_token <= point.latency_p50
        else:
            assert (point.tokens_per_second, point.time_to_first_token) == (None, None)


def test_a_job_sends_the_submissions_own_traffic_and_reports_its_profile(profile, tmp_path):
    options = job(formatter={"response_template": "Reply:"}, generation_params={"temperature": 0.3, "best_of": 2})
    with Server(routes=(TEXT,)) as server:
        code, out, _ = profile(server.url, options, "--format=json", "--report", tmp_path / "report")
    assert (code, json.loads((tmp_path / "report").read_text())) == (0, {"result": json.loads(out)})
    assert {(c.body["temperature"], c.body["n"], c.body["prompt"][-6:]) for c in server.counted} == {(0.3, 2, "Reply:")}


@pytest.mark.parametrize("options", [[], [job(task="classify")]])
def test_a_classifier_is_measured_at_classify(profile, options):
    class Classifier(Server):
        def answer(self, path, body, headers):
            if path == "/classify":
                return Raw(200, {"data": [{"probs": [0.1, 0.9]}]})
            return super().answer(path, body, headers)

    with Classifier(routes=("/v1/models",)) as server:
        code, out, _ = profile(server.url, "--format=json", *options)
    points = json.loads(out)["latencies"]
    assert (code, [(point["batch_size"], point["time_to_first_token"]) for point in points]) == (
        0,
        [(1, None), (5, None)],
    )


def test_a_whole_batch_is_in_flight_at_once(profile):
    together, met = threading.Barrier(5), threading.Event()

    def script(call):
        if call.number > 1 and not met.is_set():
            together.wait(60)
            met.set()
        return streaming(call)

    with Streaming(script) as server:
        code, out, err = profile(server.url, RESUME, "--format=json")
    assert (code, met.is_set(), "note" in err.replace("note: At batch size 5 the client", "")) == (0, True, False)
    assert json.loads(out)["latencies"][0].items() >= POINT.items()


def test_a_failed_job_keeps_its_checkpoint_and_the_next_goes_on_from_it(profile, tmp_path):
    report = tmp_path / "report"
    # One request tries streaming, one opens size 1, and four are its samples.
    with Streaming(lambda call: error(503, "no upstream") if call.number > 6 else streaming(call)) as server:
        code, _, _ = profile(server.url, job(), "--report", report)
    failed = json.loads(report.read_text())
    assert (code, failed["kind"], failed["reason"]) == (1, "retry", "RequestsFailed")
    with Streaming() as server:
        code, _, err = profile(server.url, job(), "--report", report, f"--resume={json.dumps(failed['checkpoint'])}")
    first, second = json.loads(report.read_text())["result"]["latencies"]
    assert (code, [first], second["batch_size"]) == (0, failed["checkpoint"]["latencies"], 5)
    assert "batch size 1" not in err


def test_a_size_that_is_turned_away_bounds_the_sweep(profile):
    together = threading.Barrier(5)

    def script(call):
        if 1 < call.number <= 6:
            together.wait(60)
            return error(429, "too many at once")
        return streaming(call)

    with Streaming(script) as server:
        code, out, err = profile(server.url, RESUME, "--format=json")
    assert (code, "Batch size 5 overloads the server: HTTP 429" in err) == (0, True)
    assert 1 < json.loads(out)["best"]["batch_size"] < 5


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (events(ROLE, WORD, end=b""), "ended before its reply"),
        (events(WORD, {"error": {"message": "engine died"}}), "engine died"),
        (events("text"), "not a chunk"),
        (error(500, "bad key sk-secret"), "bad key ***"),
    ],
)
def test_broken_replies_give_no_figures(profile, monkeypatch, answer, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with Streaming(lambda call: answer if call.number else None, routes=(CHAT, "/v1/models")) as server:
        code, out, err = profile(server.url)
    assert (code, out, cause in err) == (1, "", True)
    assert server.counted[-1].headers["Authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--plot=sweep.png", "sweep.svg"),
        ("--plot=nowhere/sweep.svg", "a folder that exists"),
        ("--samples=0", "--samples: 0 is less"),
        ("--max-latency-seconds=nan", "--max-latency-seconds: nan"),
        ("--resume={", "--resume cannot be read"),
        ("--resume=" + json.dumps({"latencies": [POINT, POINT]}), "--resume is not a checkpoint"),
        ("--submission={}", "--submission cannot be read"),
        ("--model=m", "Cannot connect"),
    ],
)
def test_a_wrong_call_names_its_cause(profile, option, cause):
    with closed_port() as url:
        code, out, err = profile(url, option)
    assert (code, out, cause in err) == (2, "", True)
