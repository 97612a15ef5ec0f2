"""The command line: usage, config.json, `run`, `show`, `template` and the offline benchmarks."""

import json
import os
import re
import subprocess

import pytest
from checkpoints import byte_tokenizer, write_checkpoint
from reciter import CONTROLS, write_reciter
from serving import STOKER


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter"))


@pytest.fixture
def run(tmp_path):
    def run_stoker(*arguments, piped=b"", status=0):
        env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        command = [STOKER, *map(str, arguments)]
        result = subprocess.run(command, input=piped, env=env, capture_output=True, check=False)
        assert result.returncode == status, result.stderr
        assert b"\x1b" not in result.stderr
        assert not (status and result.stdout)
        return (result.stderr if status else result.stdout).decode()

    return run_stoker


def test_every_command_has_help_with_an_example(run):
    commands = re.findall(r"^  stoker ((?:[a-z]+ )*)", run("--help").partition("\nMODEL")[0], re.M)
    assert {"run ", "serve ", "bench latency "} <= set(commands)
    for command in [*commands, "bench"]:
        assert re.search(rf"Example:\n  .*stoker {command.strip()}", run(*command.split(), "--help"))
    assert re.fullmatch(r"stoker \d+\.\d+\.\d+\n", run("--version"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "run needs MODEL"),
        ("run m one two", '"two" is one argument too many'),
        ("run m --temprature 1", "did you mean temperature?"),
        ("run m --temperature", "--temperature needs a value"),
        ("run m --temperature hot", "takes a number from 0 to 100"),
        ("run m --top-p nan", "takes a number"),
        ("run m --max-tokens 0", "from 1 up"),
        ("run m --max-tokens 99999999999", "from 1 up"),
        ("run m --port 1", 'no option "port"'),
        ("run m", "there is no prompt"),
        ("serve --device=tpu", "auto|cpu|cuda"),
        ("serve a b --served-model-name c", "names one model"),
        ("lsit", "did you mean list?"),
        ("bench", "needs a kind"),
        ("serve x -tp 0", "tensor-parallel-size takes a whole number from 1"),
        ("serve x --max-model-len K", "max-model-len takes a whole number"),
        ("run x --seed 9223372036854775807k", "seed takes a whole number"),
        ("list --enable-lora", "there is no option"),
    ],
)
def test_wrong_usage_is_status_2(run, arguments, message):
    assert message in run(*arguments.split(), status=2)


def test_run_prints_the_answer_alone(run, model):
    assert run("run", model, "Hi") == "red green blue\n"
    assert run("run", model, "a thought").strip() == "So five"
    assert run("run", model, "--max-tokens=2", "--", "--endless") == "tick tock\n\n"
    assert run("run", model, "controls") == CONTROLS.decode() + "\n"


def test_piped_input_is_appended(run, model):
    def prompt_tokens(*arguments, piped=b""):
        return json.loads(run("run", model, "--json", *arguments, piped=piped))["usage"]["prompt_tokens"]

    assert prompt_tokens("ab", piped=b"cde") == prompt_tokens("ab\n\ncde")
    assert prompt_tokens(piped="café".encode("utf-16")) == prompt_tokens("café")
    assert prompt_tokens("ab", "--system", "x") > prompt_tokens("ab")
    assert "UTF-8" in run("run", model, piped=b"\xff\x00", status=1)


def test_with_no_terminal_the_console_is_run(run, model):
    assert run(model, piped=b"Hi") == "red green blue\n"


def test_sampling_is_tamed_only_where_the_model_and_the_user_are_silent(run, tmp_path):
    folder = write_checkpoint(tmp_path / "model", "llama", vocab_size=256)
    byte_tokenizer().save(str(folder / "tokenizer.json"))

    def draw(*flags):
        return run("run", folder, "Hi", "--seed", 1, "--max-tokens", 200, "--json", *flags).partition(
            '"choices"'
        )[2]

    free = draw("--temperature", 1, "--top-p", 1)
    assert draw() == draw("--temperature", 0.7, "--top-p", 0.9) != free
    assert "\nconsole   temperature 0.7, top-p 0.9" in run("show", folder)
    (folder / "generation_config.json").write_text('{"top_k": 256}')
    assert draw() == free


def test_json_is_the_chat_completion(run, model):
    reply = json.loads(run("run", model, "Hi", "--json", "--max-tokens", 2, "--top-k", 0, "--temperature", 0))
    assert reply["object"] == "chat.completion"
    assert (reply["choices"][0]["message"]["content"], reply["choices"][0]["finish_reason"]) == (
        "red green",
        "length",
    )
    assert "reduce the length" in run("run", model, "x" * 99, "--json", "--max-model-len", 64, status=1)


def test_a_seed_makes_sampling_repeatable(run, model):
    def answers():
        return [run("run", model, "anything", "--seed", seed, "--max-tokens", 4) for seed in range(4)]

    first = answers()
    assert answers() == first
    assert len(set(first)) > 1


def test_config_gives_defaults_and_flags_win(run, model, tmp_path):
    config = tmp_path / "stoker/config.json"
    config.parent.mkdir()
    config.write_text(
        json.dumps({"model": str(model), "max_tokens": 1, "enable-prefix-caching": False, "port": 1})
    )
    assert run(piped=b"Hi") == "red\n"
    assert run("run", model, "Hi", "--max-tokens", 2) == "red green\n"
    for text, message in [
        ('{"max-tokns": 1}', "did you mean max-tokens?"),
        ('{"threads": "many"}', "threads takes"),
        ("{", ""),
    ]:
        config.write_text(text)
        errors = run("list", status=1)
        assert str(config) in errors and message in errors
        assert run("list", "--help").startswith("Usage: stoker list")


def test_show_resolves_the_flags(run, model):
    info = json.loads(
        run("show", model, "--json", "--max-model-len", 512, "--dtype", "bfloat16", "--device", "cpu")
    )
    assert (info["max_model_len"], info["dtype"], info["fits"], info["has_chat_template"]) == (
        512,
        "bfloat16",
        True,
        True,
    )
    huge = [
        "llama-3.1-8b",
        "--load-format",
        "dummy",
        "--hf-overrides",
        '{"intermediate_size": 262144, "num_hidden_layers": 256}',
    ]
    assert re.search(r"^fits +no: it needs", run("show", *huge), re.M)


def test_a_command_line_for_vllm_carries_over(run, model):
    for length, tokens in (("2k", 2000), ("2K", 2048)):
        flags = ("--load-format", "dummy", "--json", "-q", "fp8", "--max-model-len", length)
        info = json.loads(run("show", "llama-3.2-1b", *flags))
        assert (info["max_model_len"], info["quantization"]) == (tokens, "fp8")
    done = subprocess.run(
        [STOKER, "run", model, "--trust-remote-code", "Hi"], input="", capture_output=True, text=True
    )
    assert done.stdout == "red green blue\n"
    assert "--trust-remote-code has no effect: a model's own code is never run" in done.stderr


def test_template_renders_a_file_or_a_model(run, model):
    piped = b'{"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": false}'
    for source in (model, model / "chat_template.jinja"):
        assert run("template", source, piped=piped) == "<|im_start|>user\nHi<|im_end|>\n"
    assert "JSON" in run("template", model, piped=b"{", status=1)


def test_the_benchmarks_figures_agree_with_one_another(run):
    tiny = '{"num_hidden_layers": 1, "vocab_size": 512}'
    common = [
        "smollm2-135m",
        "--load-format",
        "dummy",
        "--hf-overrides",
        tiny,
        "--input-len",
        9,
        "--output-len",
        7,
    ]
    latency = json.loads(run("bench", "latency", *common, "--num-iters", 3, "--json"))
    decode = latency["decode_tokens_per_second"]
    assert 0 < decode["min"] <= decode["median"] <= decode["max"]
    share = decode["median"] * latency["step_read_bytes"] / latency["read_bytes_per_second"]
    assert latency["bandwidth_share"]["median"] == pytest.approx(share, rel=1e-4)

    throughput = json.loads(
        run("bench", "throughput", *common, "--num-prompts", 5, "--num-iters", 1, "--json")
    )
    seconds = throughput["seconds"]["median"]
    assert throughput["output_tokens_per_second"]["median"] * seconds == pytest.approx(5 * 7, rel=1e-4)
    assert throughput["total_tokens_per_second"]["median"] * seconds == pytest.approx(5 * 16, rel=1e-4)
    assert throughput["layer_operations"] == 2 * 576 * (576 + 2 * 192 + 576 + 3 * 1536)
    assert throughput["head_operations"] == 2 * 576 * 512
    operations = 5 * (15 * throughput["layer_operations"] + 7 * throughput["head_operations"])
    share = operations / seconds / throughput["product_operations_per_second"]
    assert throughput["product_share"]["median"] == pytest.approx(share, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "overrides", "kernel", "bytes_per_token"),
    [
        (
            "qwen3-30b-a3b",
            {"num_key_value_heads": 1, "head_dim": 16, "num_experts": 8},
            "decode attention",
            64,
        ),
        ("deepseek-v2-lite", {"kv_lora_rank": 32, "n_routed_experts": 8}, "latent decode", 2 * (32 + 64)),
    ],
)
def test_kernels_are_timed_at_a_models_shapes(run, shape, overrides, kernel, bytes_per_token):
    small = {
        "hidden_size": 64,
        "moe_intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
    }
    flags = ["--load-format", "dummy", "--device", "cpu", "--hf-overrides", json.dumps(small | overrides)]
    rows = json.loads(run("bench", "kernels", shape, *flags, "--json"))["kernels"]
    assert {kernel, "experts"} <= {row["kernel"] for row in rows}
    for row in rows:
        assert row["seconds"] > 0
        if row["kernel"] == kernel:
            read = row["bytes_per_second"] * row["seconds"]
            assert read == pytest.approx(
                row["batch_size"] * row["context_length"] * bytes_per_token, rel=1e-4
            )


def test_show_names_the_inferred_formats_unless_they_are_overridden(run, puppet_folder):
    assert "tool calls: hermes; reasoning: think" in run("show", puppet_folder)
    flags = ["--tool-call-parser", "pythonic", "--reasoning-parser", "none", "--json"]
    shown = json.loads(run("show", puppet_folder, *flags))
    assert (shown["tool_format"], shown["reasoning_format"]) == ("pythonic", "none")
    assert "expected a JSON object" in run("show", puppet_folder, "--mm-processor-kwargs=[]", status=2)
