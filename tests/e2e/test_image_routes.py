"""Images over HTTP, in batch files and on the command line, with the tiny model of seer.py."""

import base64
import json
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from pictures import data_url, image_part, noise, saved, square
from PIL import Image
from seer import FLAGS, TILE_TOKENS
from serving import STOKER, Server

CHAT = "/v1/chat/completions"
RED, BLUE = square("red"), square("blue")
QUESTION = {"type": "text", "text": "What is this? Say it in a few words, and then stop."}
GREEDY = {"temperature": 0, "max_tokens": 4}


@pytest.fixture(scope="module")
def server(seer_folder):
    with Server(seer_folder, *FLAGS, "--served-model-name", "seer") as server:
        yield server


def asking(*images):
    parts = [
        image_part(image) if isinstance(image, bytes) else {"type": "image_url", "image_url": image}
        for image in images
    ]
    return [{"role": "user", "content": [*parts, QUESTION]}]


def scores(server, *images):
    reply = server.post(CHAT, GREEDY, messages=asking(*images), logprobs=True)
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]


def same(values):
    return pytest.approx(values, abs=1e-5)


def test_an_image_is_read_from_its_bytes_however_it_is_wrapped(server):
    expected = scores(server, RED)
    assert scores(server, BLUE) != same(expected)
    lossless = saved(Image.new("RGB", (32, 32), "red"), "WEBP", lossless=True)
    for image in [
        data_url(RED),
        {"url": data_url(RED, "image/jpeg"), "detail": "low"},
        {"url": "data:image/png;base64," + base64.encodebytes(RED).decode()},
        data_url(lossless, "image/webp"),
    ]:
        assert scores(server, image) == same(expected)


def test_each_dialect_takes_images(server):
    expected = server.post(CHAT, GREEDY, messages=asking(BLUE))
    text, count = expected["choices"][0]["message"]["content"], expected["usage"]["prompt_tokens"]
    assert count == server.post("/tokenize", messages=asking())["count"] + TILE_TOKENS + 3
    before = server.model_stats()["encoded_tiles"]

    parts = [{"type": "input_image", "image_url": data_url(BLUE)}, QUESTION | {"type": "input_text"}]
    response = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused").responses.create(
        model="seer", input=[{"role": "user", "content": parts}], temperature=0, max_output_tokens=4
    )
    assert (response.output_text, response.usage.input_tokens) == (text, count)

    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(BLUE).decode()}
    request = {
        "model": "seer",
        "messages": [{"role": "user", "content": [{"type": "image", "source": source}, QUESTION]}],
    }
    messages = anthropic.Anthropic(base_url=server.url, api_key="unused").messages
    message = messages.create(**request, max_tokens=4, extra_body={"temperature": 0})
    assert "".join(block.text for block in message.content) == text
    assert messages.count_tokens(**request).input_tokens == count
    assert server.wait_until_idle()["encoded_tiles"] == before


def test_a_prompt_takes_32_images(server):
    assert len(scores(server, *[RED] * 32)) == 4
    assert "32" in server.refusal(CHAT, messages=asking(*[RED] * 33))["message"]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (RED[:60], "PNG"),
        (b"words", "not a PNG, JPEG or WebP"),
        (saved(noise(2, 2), "GIF"), "GIF"),
        ("data:image/png;base64,*", "base64"),
        ("file:///a.png", "--allowed-local-media-path"),
        ("http://127.0.0.1:9/a.png", "--allowed-media-domains"),
        ({}, "url"),
    ],
    ids=range(7),
)
def test_a_bad_image_is_a_400_that_names_the_cause(server, image, cause):
    assert cause in server.refusal(CHAT, messages=asking(image))["message"]


def test_a_model_without_eyes_says_so(puppet):
    assert "image" in puppet.refusal(CHAT, messages=asking(RED))["message"]


def test_flags_allow_files_and_hosts(serve, server, seer_folder, tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    flags = ["--allowed-local-media-path", tmp_path, "--allowed-media-domains", "127.0.0.1"]
    allowing = serve(seer_folder, *FLAGS, *flags, env={"no_proxy": "*"})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        for url in [(tmp_path / "red.png").as_uri(), f"http://127.0.0.1:{site.server_port}/red.png"]:
            assert scores(allowing, url) == same(scores(server, RED))
        site.shutdown()
    outside = (seer_folder / "config.json").as_uri()
    assert "not a file under" in allowing.refusal(CHAT, messages=asking(outside))["message"]
    with pytest.raises(AssertionError, match="nowhere is not a folder"):
        serve(seer_folder, *FLAGS, "--allowed-local-media-path", tmp_path / "nowhere")


def test_processor_settings_come_from_a_flag_and_not_from_a_request(serve, server, seer_folder):
    larger = {"size": {"longest_edge": 64}}
    tiling = serve(seer_folder, *FLAGS, "--mm-processor-kwargs", json.dumps(larger))
    scores(tiling, saved(noise(50, 50)))
    assert tiling.wait_until_idle()["encoded_tiles"] == 5
    assert (
        server.refusal(CHAT, messages=asking(RED), mm_processor_kwargs=larger)["param"]
        == "mm_processor_kwargs"
    )


def test_metrics_count_tiles(serve, seer_folder):
    fresh = serve(seer_folder, *FLAGS, "--served-model-name", "m")
    for image in (RED, BLUE, RED):
        scores(fresh, image)
    stats = fresh.wait_until_idle()
    assert (stats["encoded_tiles"], stats["reused_tiles"]) == (2, 1)
    metrics = fresh.request("GET", "/metrics").body.decode()
    assert 'vllm:mm_cache_queries_total{engine="0",model_name="m"} 3\n' in metrics
    assert 'vllm:mm_cache_hits_total{engine="0",model_name="m"} 1\n' in metrics


def stoker(*arguments):
    return subprocess.run([STOKER, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_run_takes_images_in_order(server, seer_folder, tmp_path):
    (tmp_path / "red").write_bytes(RED)
    (tmp_path / "blue.png").write_bytes(BLUE)
    command = ["run", seer_folder, QUESTION["text"], *FLAGS, "--temperature=0", "--max-tokens=4"]
    images = ["--image", tmp_path / "red", "--image", tmp_path / "blue.png"]
    expected = server.post(CHAT, GREEDY, messages=asking(RED, BLUE))
    reply = json.loads(stoker(*command, *images, "--json").stdout)
    assert (reply["choices"], reply["usage"]["prompt_tokens"]) == (
        expected["choices"],
        expected["usage"]["prompt_tokens"],
    )
    assert stoker(*command, *images).returncode == 0
    (tmp_path / "cut.png").write_bytes(RED[:60])
    for path, cause in [
        (tmp_path / "none.png", "there is no file"),
        (tmp_path / "cut.png", "cut.png: a damaged PNG"),
        (seer_folder / "config.json", "not a PNG"),
    ]:
        result = stoker(*command, *images, "--image", path)
        assert (result.returncode, cause in result.stderr, path.name in result.stderr) == (1, True, True)
    assert "from text and images" in stoker("show", seer_folder, *FLAGS).stdout


def test_a_batch_file_reads_allowed_images(seer_folder, tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    body = {"messages": asking((tmp_path / "red.png").as_uri()), "labels": ["warm", "cold"]}
    (tmp_path / "in").write_text(json.dumps({"custom_id": "a", "url": "/classify", "body": body}))
    for name, flags, status in [("shut", [], 400), ("open", ["--allowed-local-media-path", tmp_path], 200)]:
        stoker("batch", seer_folder, *FLAGS, "-i", tmp_path / "in", "-o", tmp_path / name, *flags)
        assert json.loads((tmp_path / name).read_text())["response"]["status_code"] == status


def test_the_image_workload_makes_the_tower_run_for_each_request(server):
    before = server.wait_until_idle()["encoded_tiles"]
    flags = ["--workload=image", "--num-prompts=6", "--input-len=4", "--output-len=3", "--json"]
    report = json.loads(stoker("bench", "serve", server.url, *flags).stdout)
    assert (report["failed"], report["output_tokens"]) == (0, 18)
    assert server.wait_until_idle()["encoded_tiles"] == before + 6
