"""Images in the engine: their place in the prompt, the caches that they key, and what is refused."""

import json
import math
import time

import pytest
from parity import device_flags
from pictures import data_url, image_part, noise, saved, square
from serving import Server, wait_until
from vision_families import FAMILIES, FIRST_SPECIAL

CHAT = "/v1/chat/completions"
QUESTION = "What colour is this square, in one word?"
PREAMBLE = "Look closely at what follows. "  # with the role, two blocks
TILES, TILE_TOKENS = 5, 16  # of a square, for Idefics3
MOST_WORKERS = 8


def user(*parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "content": content}


def ask(server, *parts, **fields):
    """The reply's tokens, its usage, and how many tiles were encoded for it."""
    before = server.wait_until_idle()["encoded_tiles"]
    request = {"temperature": 0, "max_tokens": 8, "ignore_eos": True, "return_token_ids": True}
    reply = server.post(CHAT, request | fields, messages=[user(*parts)])
    encoded = server.wait_until_idle()["encoded_tiles"] - before
    return reply["choices"][0]["token_ids"], reply["usage"], encoded


def cached(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: FAMILIES[name]().write(tmp_path_factory.mktemp(name)) for name in ("idefics3", "gemma3")}


@pytest.fixture(scope="module")
def server(folders):
    with Server(folders["idefics3"], *device_flags()) as running:
        yield running


def test_red_then_blue_misses_from_the_image_on_and_red_again_hits(server):
    red, blue, again = (
        ask(server, PREAMBLE, image_part(square(colour)), QUESTION) for colour in ("red", "blue", "red")
    )
    assert (cached(red[1]), red[2]) == (0, TILES)
    assert (cached(blue[1]), blue[2]) == (len("u:" + PREAMBLE), TILES)
    assert (cached(again[1]), again[2]) == ((red[1]["prompt_tokens"] - 1) // 16 * 16, 0)
    assert again[0] == red[0] != blue[0]


def test_a_picture_in_another_prompt_is_not_encoded_again_unless_by_another_tenant(server):
    picture = image_part(square("green"))
    assert ask(server, picture, picture, QUESTION, n=3)[2] == TILES
    assert ask(server, "Here: ", picture)[2] == 0
    assert ask(server, "Here: ", picture, cache_salt="other")[2] == TILES
    server.request("POST", "/reset_prefix_cache")
    assert ask(server, "Here: ", picture)[2] == TILES


@pytest.mark.parametrize("padding", range(0, 16, 5))
def test_a_hit_may_end_inside_a_tile_that_attends_both_ways(padding, folders, serve):
    first, cold = (serve(folders["gemma3"], *device_flags()) for _ in range(2))
    start = ("." * padding, image_part(saved(noise(40, 30))))
    ask(first, *start, "Why?")
    tokens, usage, encoded = ask(first, *start, QUESTION)
    assert cached(usage) >= 16 and encoded == 0
    assert tokens == ask(cold, *start, QUESTION)[0]


def test_a_step_must_hold_a_tile_that_attends_both_ways(folders, serve):
    server = serve(folders["gemma3"], *device_flags(), "--max-num-batched-tokens", TILE_TOKENS - 1)
    error = server.refusal(CHAT, messages=[user(image_part(square("red")))])
    assert "16 tokens at once; raise --max-num-batched-tokens" in error["message"]


def test_only_the_templates_placeholder_expands(server):
    url = data_url(square("red"))
    for part in (url, {"url": url}):
        messages = [user("<image>", {"type": "image_url", "image_url": part}, "<image>")]
        tokens = server.post("/tokenize", messages=messages)["tokens"]
        assert tokens.count(FIRST_SPECIAL) == TILES * TILE_TOKENS
        assert server.post("/detokenize", tokens=tokens[:9])["prompt"] == "u:<image>"
        assert server.post(CHAT, messages=messages, max_tokens=1)["usage"]["prompt_tokens"] == len(tokens)


def test_truncation_drops_an_image_whole(server):
    parts = (image_part(square("navy")), "and", image_part(square("teal")), QUESTION)
    whole = ask(server, *parts, cache_salt="whole")[1]["prompt_tokens"]
    _, usage, encoded = ask(server, *parts, truncate_prompt_tokens=whole - 20, cache_salt="cut")
    assert encoded == TILES
    assert usage["prompt_tokens"] == len(server.post("/tokenize", messages=[user(*parts[1:])])["tokens"]) - 1


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["Hi", image_part(b"no picture")], "messages[0]: content[1]: "),
        ([{"type": "image_url", "image_url": 7}], "needs image_url"),
        ([image_part(square("red", 2))] * 33, "up to 32 images"),
        ([image_part(square("red"))] * 4, "Please reduce the length of the input."),
    ],
)
def test_what_cannot_be_shown_is_refused(parts, cause, server):
    assert cause in server.refusal(CHAT, messages=[user(*parts)])["message"]


def test_an_image_that_would_be_lost_is_refused(folders, puppet, serve):
    messages = [user(image_part(square("red")))]
    assert "puppet takes no images" in puppet.refusal(CHAT, messages=messages)["message"]
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}.{% endfor %}"
    blind = serve(folders["idefics3"], *device_flags(), "--chat-template", template)
    assert "made a place (<image>) for 0" in blind.refusal(CHAT, messages=messages)["message"]


def test_waiting_requests_hold_a_bounded_number_of_pixels(folders, serve):
    """A reply that never ends has the only slot, and each picture becomes 63 MB of tiles."""
    overrides = {
        "vision_config": {"image_size": 2048, "patch_size": 256, "num_hidden_layers": 1},
        "text_config": {"max_position_embeddings": 1 << 20},
        "mm_processor_kwargs": {"size": {"longest_edge": 4096}, "max_image_size": {"longest_edge": 2048}},
    }
    flags = ("--load-format", "dummy", "--max-num-seqs", 1, "--hf-overrides", json.dumps(overrides))
    server = serve(folders["idefics3"], *device_flags(), *flags)
    endless = server.send("POST", CHAT, {"messages": [user("Hi")], "ignore_eos": True})
    wait_until(lambda: server.model_stats()["running"] == 1, "the endless reply")
    request = {"messages": [user(image_part(square("red")))], "max_tokens": 1}
    clients = [server.send("POST", CHAT, request) for _ in range(40)]
    held = math.ceil(2**30 / (TILES * 2048 * 2048 * 3))
    wait_until(lambda: server.model_stats()["waiting"] >= held, "a gibibyte of pixels")
    assert server.post(CHAT, messages=[user("Text is not held up.")], priority=-1, max_tokens=1)["choices"]
    time.sleep(1)
    assert server.model_stats()["waiting"] < held + MOST_WORKERS
    for client in clients[2:]:
        client.close()
    wait_until(lambda: server.get("/stats")["unfinished_requests"] == 3, "those who left to be dropped")
    endless.close()
    assert [client.getresponse().status for client in clients[:2]] == [200, 200]
