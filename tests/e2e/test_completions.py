"""/v1/completions, /tokenize and /detokenize."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from puppet import CONTEXT, END, SCRIPTS, VOCABULARY, WIDTH, say, token

PATH = "/v1/completions"


@pytest.fixture
def client(puppet):
    openai = pytest.importorskip("openai")
    with openai.OpenAI(base_url=f"{puppet.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_openai_client_gets_a_completion(client):
    reply = client.completions.create(model="puppet", prompt="Hi", extra_body=say("colours"))
    type(reply).model_validate(reply.model_dump())
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("red green blue", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (2, 4, 6)
    chunks = client.completions.create(model="puppet", prompt="Hi", stream=True, extra_body=say("colours"))
    assert [chunk.choices[0].text for chunk in chunks] == ["red", " green", " blue", ""]
    assert client.models.list().data[0].max_model_len == CONTEXT
    assert client.models.retrieve("puppet").id == "puppet"


def test_lists_of_prompts_and_n_give_choices_in_order(puppet):
    prompts = [[token(b"red")], [token(b"tick ")]]
    reply = puppet.post(PATH, prompt=prompts, n=2, temperature=0, max_tokens=2, return_token_ids=True)
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    assert [choice["text"] for choice in reply["choices"]] == [" green blue"] * 2 + ["tock tick "] * 2
    assert reply["choices"][3]["token_ids"] == [token(b"tock "), token(b"tick ")]
    assert reply["choices"][3]["prompt_token_ids"] == prompts[1]
    assert reply["usage"]["total_tokens"] == 2 + 8
    chunks = list(puppet.stream(PATH, say("colours"), prompt=["a", "b", "c"], n=2))
    for index in range(6):
        pieces = [chunk["choices"][0]["text"] for chunk in chunks if chunk["choices"][0]["index"] == index]
        assert "".join(pieces) == "red green blue"


@pytest.mark.parametrize("length", range(1, len(SCRIPTS["bytes"]) + 1))
def test_byte_tokens_cut_at_any_length_stream_as_valid_text(puppet, length):
    request = say("bytes") | {"prompt": "Hi", "max_tokens": length}
    raw = b"".join(piece for piece in SCRIPTS["bytes"][:length] if piece != END)
    assert puppet.post(PATH, request)["choices"][0]["text"] == raw.decode(errors="replace")
    streamed = "".join(chunk["choices"][0]["text"] for chunk in puppet.stream(PATH, request))
    assert streamed == raw.decode(errors="replace")


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"stop": "een bl"}, "red gr", "een bl"),
        ({"stop": ["blue sky"]}, "red green blue", None),
        ({"stop": ["xyz", "een bl"], "include_stop_str_in_output": True}, "red green bl", "een bl"),
        ({"stop": "e", "min_tokens": 2}, "red green blu", "e"),
        ({"stop_token_ids": [token(b" blue")]}, "red green", token(b" blue")),
    ],
)
def test_stops(puppet, fields, text, reason):
    request = say("colours") | {"prompt": "Hi"} | fields
    choice = puppet.post(PATH, request)["choices"][0]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == (text, "stop", reason)
    assert "".join(chunk["choices"][0]["text"] for chunk in puppet.stream(PATH, request)) == text


def test_the_end_token_can_be_ignored_shown_or_put_off(puppet):
    request = say("colours") | {"prompt": "Hi", "max_tokens": 5}
    shown = puppet.post(PATH, request, ignore_eos=True, skip_special_tokens=False)["choices"][0]
    assert (shown["text"], shown["finish_reason"]) == ("red green blue<|im_end|>red", "length")
    assert puppet.post(PATH, request, min_tokens=5)["choices"][0]["text"] == "red green bluered green"


def test_usage_comes_in_one_last_chunk(puppet):
    *chunks, last = puppet.stream(PATH, say("colours"), prompt="Hi", stream_options={"include_usage": True})
    assert all(chunk["usage"] is None and len(chunk["choices"]) == 1 for chunk in chunks)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 4)


def test_echo_scores_every_position_with_or_without_a_cache_hit(puppet):
    prompt = "An echo of more than two blocks of tokens, à"
    plain = [puppet.post(PATH, prompt=prompt, max_tokens=1)["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in plain] == [0, 32]
    request = say("colours") | {"prompt": prompt, "echo": True, "logprobs": 2}
    first, second = (puppet.post(PATH, request)["choices"][0] for _ in range(2))
    assert first == second
    assert first["text"] == prompt + "red green blue"
    scores = first["logprobs"]
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    total = math.log(len(SCRIPTS) * math.exp(4) + WIDTH - len(SCRIPTS))
    assert scores["token_logprobs"][1:44] == pytest.approx([-total] * 43, abs=1e-4)
    assert scores["tokens"][43:47] == ["bytes:\\xc3", "bytes:\\xa0", "red", " green"]
    assert scores["text_offset"][45:47] == [len(prompt), len(prompt) + 3]
    assert len(scores["top_logprobs"][1]) == 3
    only = puppet.post(PATH, request, max_tokens=0)["choices"][0]
    assert (only["text"], only["logprobs"]["token_logprobs"]) == (prompt, scores["token_logprobs"][:45])


def test_prompt_logprobs_have_vllms_shape(puppet):
    prompt = [token(b"red"), token(b" green"), token(b"x")]
    scores = puppet.post(PATH, prompt=prompt, prompt_logprobs=1, max_tokens=1)["choices"][0][
        "prompt_logprobs"
    ]
    assert scores[0] is None
    assert scores[1] == {str(prompt[1]): {"logprob": pytest.approx(0), "rank": 1, "decoded_token": " green"}}
    assert scores[2][str(prompt[2])]["logprob"] == pytest.approx(-40, abs=1e-3)
    assert scores[2][str(token(b" blue"))]["rank"] == 1


@pytest.mark.parametrize("fields", [{"temperature": 1e-7}, {"top_p": 1e-9}, {"top_k": 1}, {"min_p": 1}])
def test_extreme_sampling_is_greedy_with_finite_logprobs(puppet, fields):
    request = {"prompt": "Hi", "temperature": 30, "logit_bias": {token(b"red"): 1}, "logprobs": 5} | fields
    choice = puppet.post(PATH, request)["choices"][0]
    assert choice["text"] == "red green blue"
    assert all(math.isfinite(value) for top in choice["logprobs"]["top_logprobs"] for value in top.values())


def test_seeds_repeat_and_padding_rows_are_never_sampled(puppet):
    request = {"prompt": "Hi", "temperature": 50, "max_tokens": 300, "ignore_eos": True, "n": 2}

    def tokens(**fields):
        return [
            one["token_ids"] for one in puppet.post(PATH, request, return_token_ids=True, **fields)["choices"]
        ]

    seeded = tokens(seed=7)
    assert seeded == tokens(seed=7) != tokens(seed=8)
    assert seeded[0] != seeded[1]
    assert tokens() != tokens()
    assert max(seeded[0] + seeded[1]) < len(VOCABULARY) < WIDTH


@pytest.mark.parametrize("fields", [{"frequency_penalty": 2}, {"repetition_penalty": 100}])
def test_penalties_break_a_loop(puppet, fields):
    request = {
        "prompt": [token(b"tick ")],
        "temperature": 0,
        "max_tokens": 60,
        "logit_bias": {token(b"red"): 1},
    }
    assert "red" not in puppet.post(PATH, request)["choices"][0]["text"]
    assert "red" in puppet.post(PATH, request | fields)["choices"][0]["text"]


def test_the_context_refuses_clamps_or_truncates(puppet):
    error = puppet.refusal(PATH, prompt="x" * 5000, stream=True)
    assert "5000" in error["message"] and str(CONTEXT) in error["message"]
    assert error["message"].endswith("Please reduce the length of the input.")
    assert error["code"] == "context_length_exceeded"
    reply = puppet.post(PATH, say("endless"), prompt="x" * (CONTEXT - 7), max_tokens=32000)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 7)
    cut = puppet.post(PATH, say("colours"), prompt="x" * 5000 + "end", truncate_prompt_tokens=4, echo=True)
    assert cut["choices"][0]["text"] == "xendred green blue"
    fitted = puppet.post(PATH, say("endless"), prompt="x" * 5000, truncate_prompt_tokens=-1, max_tokens=9)
    assert (fitted["usage"]["total_tokens"], fitted["usage"]["completion_tokens"]) == (CONTEXT, 9)


@pytest.mark.parametrize(
    "fields",
    [
        *(
            {"prompt": value}
            for value in [None, "", [], [[]], ["a", ""], ["a", 1], [1, "a"], [-1], [WIDTH], 3, {}]
        ),
        *({"logit_bias": value} for value in [{WIDTH: 1}, {"x": 1}, {"1": 101}, {"1": "a"}]),
        *({"stop": value} for value in [[""], [1], "a\0b", ["a"] * 65]),
        *({"n": value} for value in [0, 129, 2**62, 1.5]),
        {"temperature": -1},
        {"top_p": 1.5},
        {"min_p": 1e300},
        {"top_k": -2},
        {"max_tokens": -1},
        {"min_tokens": 17},
        {"logprobs": 21},
        {"frequency_penalty": 3},
        {"repetition_penalty": 0},
        {"stop_token_ids": [WIDTH]},
        {"length_penalty": 2},
        {"best_of": 2},
        {"suffix": "tail"},
    ],
    ids=str,
)
def test_a_bad_field_is_a_400_that_names_it(puppet, fields):
    error = puppet.refusal(PATH, {"prompt": "Hi", "an_unknown_field": 1} | fields)
    assert error["param"] == next(iter(fields))
    assert error["param"] in error["message"] and error["type"] == "invalid_request_error"


def test_tokenize_and_detokenize(puppet):
    text = "a\0é<|im_end|>"
    reply = puppet.post("/tokenize", prompt=text)
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (
        [97, 0, 195, 169, token(END)],
        5,
        CONTEXT,
    )
    assert puppet.post("/detokenize", tokens=reply["tokens"]) == {"prompt": text}
    assert puppet.post("/tokenize", prompt="x" * 5000)["count"] == 5000
    assert puppet.refusal("/detokenize", tokens=[WIDTH])["param"] == "tokens"


def test_a_folder_without_a_tokenizer_takes_token_ids(serve, puppet_folder, tmp_path):
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(puppet_folder / name, tmp_path)
    server = serve(tmp_path)
    request = {
        "prompt": [token(b"red")],
        "temperature": 0,
        "return_token_ids": True,
        "echo": True,
        "logprobs": 0,
    }
    choice = server.post(PATH, request)["choices"][0]
    assert choice["token_ids"] == [token(piece) for piece in SCRIPTS["colours"][1:]]
    assert choice["logprobs"]["tokens"][0] == f"token_id:{token(b'red')}"
    assert "tokenizer" in server.refusal(PATH, prompt="Hi")["message"]


def test_generation_config_gives_defaults_and_more_end_tokens(serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model")
    settings = f'{{"temperature": 1000, "max_new_tokens": 3, "eos_token_id": [{token(b" green")}]}}'
    (folder / "generation_config.json").write_text(settings)
    own, neutral, bound = (serve(folder, "--generation-config", name) for name in ["auto", "vllm", folder])
    request = {"prompt": [token(b"tick ")], "max_tokens": None, "seed": 1}
    reply = own.post(PATH, request)
    assert reply["usage"]["completion_tokens"] == 3 and reply["choices"][0]["text"] != "tock tick tock "
    assert own.post(PATH, request, temperature=0, max_tokens=5)["usage"]["completion_tokens"] == 5
    assert bound.post(PATH, request, temperature=0, max_tokens=5)["usage"]["completion_tokens"] == 3
    assert neutral.post(PATH, request, max_tokens=2)["choices"][0]["text"] == "tock tick "
    assert neutral.post(PATH, say("colours"), prompt="Hi")["choices"][0]["text"] == "red"


def test_the_tokenizers_end_token_stops_a_reply_too(serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model")
    (folder / "tokenizer_config.json").write_text('{"eos_token": "</think>"}')
    server = serve(folder, "--hf-overrides", '{"max_position_embeddings": 64}')
    assert server.post(PATH, say("thought"), prompt="Hi")["choices"][0]["text"] == "<think>One two three four"
    assert server.post(PATH, say("colours"), prompt="Hi")["choices"][0]["text"] == "red green blue"
    assert server.post(PATH, say("endless"), prompt="Hi", max_tokens=32000)["usage"]["total_tokens"] == 64


def test_a_pool_of_128_tokens(serve, puppet_folder):
    server = serve(puppet_folder, "--kv-cache-tokens", 128)
    assert "128" in server.refusal(PATH, prompt="x" * 200)["message"]
    assert server.post(PATH, say("colours"), prompt="Hi")["choices"][0]["text"] == "red green blue"
    with ThreadPoolExecutor(4) as pool:
        requests = [say("endless") | {"prompt": letter * 100, "max_tokens": 100} for letter in "abcd"]
        for reply in pool.map(lambda request: server.post(PATH, request), requests):
            assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == (
                "length",
                28,
            )
    server.wait_until_idle()
