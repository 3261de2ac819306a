"""`simulate` and `bench --workload`. Virtual time is the same everywhere, so it can be tested;
the expected values are worked out here from the reference rates."""

import json

import pytest
from harness import data, refusal, tandem
from specimens import Specimen

T4 = ["simulate", "--model", "llama-2-7b", "--profile", "t4"]
KEYS = {
    *("timing", "requests", "prompt_tokens", "generated_tokens", "preemptions", "tokens_per_s"),
    *("steady_tokens_per_s", "first_token_ms", "token_gap_ms", "host_attention_share", "steps"),
    *("prediction_error", "device_bytes_peak", "host_bytes_peak"),
}
LAYER_MS = 2 * (4 * 4096**2 + 3 * 4096 * 11008) / 240e6 + 0.03
TILE_FACTOR = (1 + (64 * 240 / 25000) ** 3) ** (1 / 3)  # over 8 rows are multiplied as 64
HEAD_MS = 2 * 4096 * 32000 / 240e6
TOKEN_BYTES = 2 * 2 * 4096 * 32
STEP_MS = 32 * LAYER_MS + HEAD_MS + 2800 * TOKEN_BYTES / 200e6  # with the pool nearly full


def simulate(*flags, workload="373:300", requests=150):
    args = [*T4, "--workload", workload, "--requests", requests, "--json", *flags]
    return json.loads(tandem(*args).stdout)


@pytest.fixture(scope="module")
def alone():
    return simulate("--schedule", "device-only")


def test_recurrent_states_limit_how_many_run(tmp_path):
    """A state takes 0.75 MiB, so 16 MiB hold about twenty, or the KV of all sixty requests."""
    sizes = {"linear_key_head_dim": 128, "linear_value_head_dim": 80}
    model = Specimen("qwen35", **sizes).write_folder(tmp_path / "model")
    args = ["--profile", "t4", "--workload", "20:50", "--requests", 60, "--device-memory", "16M"]
    stats = json.loads(tandem("simulate", "--model", model, *args, "--json").stdout)
    assert (stats["generated_tokens"], stats["preemptions"]) == (60 * 50, 0)
    assert 3 * 50 <= sum(stats["steps"].values()) < 6 * 50
    assert stats["device_bytes_peak"] <= 16 * 2**20


def test_one_request_takes_what_the_rates_say():
    stats = simulate(workload="1:200", requests=1)
    step_ms = 32 * LAYER_MS + HEAD_MS + 100 * TOKEN_BYTES / 200e6
    assert 1000 / stats["tokens_per_s"] == pytest.approx(step_ms, rel=0.01)
    assert stats["steps"] == {
        "device-only": 200,
        "split": 0,
        "pipeline": 0,
        "stride": 0,
        "overlap": 0,
    }
    assert stats.keys() >= KEYS
    assert stats["timing"] == "simulated"


def test_device_only_fills_its_pool(alone):
    assert (alone["prompt_tokens"], alone["generated_tokens"]) == (150 * 373, 150 * 300)
    assert alone["steady_tokens_per_s"] == pytest.approx(83, rel=0.1)
    assert alone["host_attention_share"] == alone["host_bytes_peak"] == 0


@pytest.mark.parametrize(
    ("schedule", "ratio", "gap_ms"),
    [("pipeline", 2.03, STEP_MS + 31 * LAYER_MS), ("stride:4", 2.05, 4 * STEP_MS + 31 * LAYER_MS)],
)
def test_a_schedule_gives_what_the_steady_state_model_does(alone, schedule, ratio, gap_ms):
    """That model leaves out migration and row tiles, so its gap is a lower bound."""
    stats = simulate("--schedule", schedule, requests=300)
    assert stats["steady_tokens_per_s"] == pytest.approx(
        alone["steady_tokens_per_s"] * ratio, rel=0.1
    )
    assert gap_ms <= stats["token_gap_ms"]["p50"] <= 1.2 * TILE_FACTOR * gap_ms
    assert max(stats["steps"], key=stats["steps"].get) == schedule.split(":")[0]


@pytest.mark.parametrize("limit", [200, 500])
def test_auto_gains_within_the_gap(alone, limit):
    stats = simulate("--max-token-gap", f"{limit}ms", "--cost-error", 0.2, requests=300)
    assert stats["token_gap_ms"]["p99"] <= limit
    assert stats["tokens_per_s"] > 1.5 * alone["tokens_per_s"]


def test_auto_keeps_the_host_where_filling_it_is_an_investment():
    """Long prompts come in a burst while the host fills. The bound here is about 1.4."""
    trace = data("traces/AzureLLMInferenceTrace_conv.csv")
    args = ["simulate", "--model", "llama-3.1-8b", "--profile", "a10", "--workload", trace]
    args += ["--requests", 1500]
    alone, auto = (
        json.loads(tandem(*args, "--json", "--schedule", name).stdout)
        for name in ("device-only", "auto")
    )
    assert auto["steady_tokens_per_s"] > 1.2 * alone["steady_tokens_per_s"]
    assert auto["expert_hit_share"] is None


@pytest.mark.parametrize(
    "flags", [["--max-token-gap", "1ms"], ["--host-bandwidth", 0.1]], ids=["gap", "slow CPU"]
)
def test_auto_loses_nothing_where_it_cannot_gain(alone, flags):
    assert simulate(*flags)["tokens_per_s"] >= 0.99 * alone["tokens_per_s"]


def test_auto_leaves_the_host_alone_with_room_to_spare():
    assert simulate("--device-kv-tokens", 200000)["host_attention_share"] == 0


def test_wrong_tables_are_corrected():
    assert simulate("--cost-error", 0.5, requests=60)["prediction_error"] < 0.03


@pytest.mark.parametrize(("bandwidth", "chosen"), [(35, "pipeline"), (8, "overlap")])
def test_apex_follows_its_rule(bandwidth, chosen):
    """Here 2 Tl/Ta + 3 + Ta/Tl is about 18, and Ng/Nc is 200 over the bandwidth."""
    steps = simulate("--schedule", "apex", "--host-bandwidth", bandwidth)["steps"]
    assert max(steps, key=steps.get) == chosen


def test_arrivals_set_the_pace():
    stats = simulate("--rate", 2, workload="10:4", requests=2000)
    assert stats["tokens_per_s"] == pytest.approx(8, rel=0.08)
    assert stats["first_token_ms"]["p99"] < 4 * STEP_MS


def test_a_request_may_outgrow_the_device():
    assert simulate(workload="9000:20", requests=3)["generated_tokens"] == 60
    flags = ["--workload", "9000:20", "--schedule", "device-only"]
    assert "there is room for 3009" in refusal(*T4, *flags)


ROWS = "TIMESTAMP,ContextTokens,GeneratedTokens\n18:15:46,374,44\n18:15:50,1396,9\n"
TRACES = {
    "plain": ROWS.encode(),
    "mark and CRLF": ROWS.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": ROWS.replace(",", "\t").encode("utf-16"),
    "blank lines": ROWS.replace("\n", "\n\n ,,\n").encode(),
    "semicolons": b"sep=;\nout;Prompt Tokens\n44,0;374\n9;1.396",
    "title and total": b"Requests\n\n" + ROWS.lower().encode() + b"Total,1770,53\n",
    "quotes": b'note,"input_tokens",output_tokens\n"a,\n""b""", 374 ,44.0\n,"1,396",9\n',
    "two files joined": ROWS.replace("44\n", "44\n" + ROWS.split("\n")[0] + "\n").encode(),
    "a failed request": ROWS.encode() + b"18:15:51,20,0\n",
    "numbered rows": b"id,in,out\n#1,374,44\n#2,1396,9\n",
}


@pytest.mark.parametrize("form", TRACES)
def test_a_trace_as_people_save_it(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(TRACES[form])
    stats = json.loads(tandem(*T4, "--workload", tmp_path / "t.csv", "--json").stdout)
    assert (stats["requests"], stats["prompt_tokens"], stats["generated_tokens"]) == (2, 1770, 53)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a,b\n1,2\n", "ContextTokens and GeneratedTokens"),
        ("in,out\n", "no request"),
        ("in,out\n1,2\n\n3,-4\n", 'line 4: the output length is "-4"'),
        ("in,out\n1.5,2\n", 'the prompt length is "1.5"'),
        ("in;out\n4.000;2\n", "in plain digits"),
        ("in,out\n1,396,9\n", "line 2: it has 3 cells"),
        ('in,out,note\n1,2,a\n3,4,"b\n5,6,c\n', "line 3: a quote is never closed"),
        ('in,out\n1,2\n# a note,"b\n5,6\n', "line 3: a quote is never closed"),
        ("in,out\n99999999999,1\n", "up to 8000000"),
    ],
)
def test_a_bad_trace_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    assert message in refusal(*T4, "--workload", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("text", "replayed", "said"),
    [
        (
            "n,in,out\na,1,2\nb,0,2\nc,3,0\nd,1,2\ne,0,0\n",
            2,
            "lines 3-4, 6: left out, for a length",
        ),
        ("n,in,out\na,1,2\nsum,3,4\nb,5,6\n", 2, "line 3: left out, as a total"),
        ("n,in,out\na,1,2\n#b,3,4\n# words\n", 1, "line 3: left out, as a comment"),
        ("in,out\n1,2\n#3,4\n", 1, "line 3: left out, as a comment"),
        ("in,out\n1,2\n\x1a3,4\n", 1, "line 3: left out, as a comment"),
        ("Title\n1,2\n3,4\nin,out\n5,6\n", 1, "lines 2-3: left out, as above the header"),
        ('in,out,n\n1,2,"a\n3,4,b\n5,6,c"\n7,8,d\n', 2, "lines 3-4: read as part of an earlier"),
        ('n,in,out\n",1,2\n",3,4\n', 1, "line 3: read as part of an earlier"),
        ("in,out\n1,2\n\n900,2\n", 1, "1 of 2 requests are left out, from line 4:"),
        ("in,out\n" + "1,2\n0,2\n" * 25, 25, "37, 39, 41 and 5 more: left out"),
    ],
    ids=["zero", "total", "comment", "first", "ctrl-z", "above", "quotes", "ditto", "long", "many"],
)
def test_a_row_that_is_left_out_is_named(tmp_path, text, replayed, said):
    (tmp_path / "t.csv").write_text(text)
    done = tandem(*T4, "--workload", tmp_path / "t.csv", "--context", 100, "--json")
    assert json.loads(done.stdout)["requests"] == replayed
    assert said in done.stderr


@pytest.mark.parametrize("form", ["plain", "blank lines", "quotes", "two files joined"])
def test_a_trace_that_is_replayed_whole_has_no_warning(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(TRACES[form])
    assert tandem(*T4, "--workload", tmp_path / "t.csv").stderr == ""


def test_bench_names_a_row_that_does_not_fit(babbler, tmp_path):
    (tmp_path / "t.csv").write_text("in,out\n4,2\n90,2\n")
    flags = ["--workload", tmp_path / "t.csv", "--context", 32, "--requests", 4, "--device", "cpu"]
    assert "2 of 4 requests are left out, from line 3:" in tandem("bench", babbler, *flags).stderr


@pytest.mark.parametrize("workload", ["0:5", "5", "5:", "5:-1", "1:2:3", ""])
def test_bad_lengths_are_wrong_usage(workload):
    assert "--workload" in refusal(*T4, "--workload", workload, status=2)


def test_statistics_never_replace_the_trace(tmp_path):
    (path := tmp_path / "t.csv").write_text(ROWS)
    assert "would overwrite" in refusal(*T4, "--workload", path, "--stats", path)
    assert path.read_text() == ROWS


def test_the_trace_shows_the_cpu_beside_the_gpu(tmp_path):
    simulate("--schedule", "stride:4", "--trace", tmp_path / "t", workload="373:8", requests=30)
    events = json.loads((tmp_path / "t").read_text())["traceEvents"]
    names = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    gpu, cpu = (
        [
            (e["ts"], e["ts"] + e["dur"])
            for e in events
            if e["ph"] == "X" and e["tid"] == names[name]
        ]
        for name in ("GPU", "CPU attention")
    )
    assert any(a < d and c < b for a, b in cpu for c, d in gpu)


@pytest.mark.parametrize(
    ("timing", "flags"),
    [("measured", ["--device", "cpu"]), ("paced", ["--paced", "a10", "--schedule", "overlap"])],
)
def test_bench_replays_a_workload(babbler, timing, flags):
    workload = ["--workload", "40:24", "--requests", 12, "--device-kv-tokens", 160, "--rate", 5000]
    stats = json.loads(tandem("bench", babbler, *workload, *flags, "--json").stdout)
    assert stats.keys() >= KEYS
    assert (stats["timing"], stats["prompt_tokens"], stats["generated_tokens"]) == (
        timing,
        480,
        288,
    )
    assert (stats["steps"]["overlap"] > 0) == ("host_gb_per_s" in stats) == (timing == "paced")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rate", 2], "need --workload"),
        (["--workload", "4:4", "--batch", 2], "takes the place of"),
        (["--workload", "4:4", "--tflops", 2], "need --paced"),
    ],
)
def test_bench_refuses_flags_without_effect(babbler, flags, message):
    assert message in refusal("bench", babbler, *flags, status=2)
