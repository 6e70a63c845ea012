"""Variants and adapters of the real SmolLM2, through the real commands: two servers by day, and none at night."""

from tests.adapters import make_adapter, smol_folder
from tests.cli.user import scratch_user, until
from tests.gateway.test_sleeping import gateway

PROMPT = "The old lighthouse keeper"
FILE = """\
model_repo: acme/{repo}
generation_params: {{temperature: {temperature}, max_input_tokens: {tokens}, max_output_tokens: 8}}
gates: {{stress: {{requests: 1, concurrency: 1, rounds: 1}}}}
serving: {{share: true, replicas: 0, idle_seconds: 2, args: {{dtype: float32}}}}
"""


def greedy_replies_of_peft(base, adapters):
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    for adapter in adapters:
        model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        tokens = peft.PeftModel.from_pretrained(model, adapter).generate(**prompt, max_new_tokens=8, do_sample=False)
        yield tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)


def test_five_variants_and_three_adapters_run_on_two_servers_and_sleep(tmp_path):
    def servers():
        return len(user.processes("reconciler.engine"))

    def reply(id):
        answer = front.http.post("/v1/completions", json={"model": id, "prompt": PROMPT, "temperature": 0}, timeout=300)
        return answer.raise_for_status().json()["choices"][0]["text"]

    models = tmp_path / "models/acme"
    models.mkdir(parents=True)
    (base := models / "smol").symlink_to(smol_folder())
    adapters = {
        f"lora{rank}": make_adapter(base, models / f"lora{rank}", base_repo="acme/smol", rank=rank, seed=rank)
        for rank in (4, 8, 24)
    }
    files = {f"variant{n}": FILE.format(repo="smol", temperature=n / 5, tokens=32 + n) for n in range(5)}
    files |= {id: FILE.format(repo=id, temperature=1, tokens=32) for id in adapters}
    with scratch_user(tmp_path) as user:
        user.init(models.parent)
        for id, text in files.items():
            (user.folder / f"submissions/{id}.yaml").write_text(text)
        user.commit()
        user("sync")
        records = user.records()
        assert {record["status"] for record in records.values()} == {"deployed"}
        assert (servers(), len({record["serving"]["name"] for record in records.values()})) == (2, 2)

        audit_log = user.git("for-each-ref")
        with gateway(user, "gateway") as front:
            replies = [reply(id) for id in adapters]
            assert replies == list(greedy_replies_of_peft(base, adapters.values()))
            assert len({*replies, reply("variant0")}) == 4
            with user.background("run"):
                until(lambda: servers() == 0)
                assert (reply("lora8"), servers()) == (replies[1], 1)
        assert user.git("for-each-ref") == audit_log
