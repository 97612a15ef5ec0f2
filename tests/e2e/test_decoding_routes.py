"""How speculation and beams show over HTTP."""

import re

import openai
from puppet import say

HELLO = [{"role": "user", "content": "Hi"}]


def test_stats_and_metrics_count_accepted_drafts(serve, puppet_folder):
    config = '{"method": "ngram", "num_speculative_tokens": 3}'
    server = serve(puppet_folder, "--device=cpu", "--threads=1", "--speculative-config", config)
    reply = server.post("/v1/completions", say("endless"), prompt="Hi", max_tokens=60)
    assert reply["choices"][0]["text"] == "tick tock " * 30
    stats = server.wait_until_idle()
    assert 0 < stats["drafts"] <= stats["accepted_tokens"] <= stats["drafted_tokens"] <= 3 * stats["drafts"]
    metrics = dict(
        re.findall(
            r"^vllm:spec_decode_num_(\w+)_total\S* (\d+)$",
            server.request("GET", "/metrics").body.decode(),
            re.M,
        )
    )
    names = {"drafts": "drafts", "draft_tokens": "drafted_tokens", "accepted_tokens": "accepted_tokens"}
    assert metrics == {name: str(stats[key]) for name, key in names.items()}


def test_a_chat_gets_its_beams_best_first_whole_or_streamed(puppet):
    client = openai.OpenAI(base_url=f"{puppet.url}/v1", api_key="unused")
    request = {"model": "puppet", "messages": HELLO, "n": 3, "max_tokens": 5}
    beams = {"use_beam_search": True, "length_penalty": 0.5}
    choices = client.chat.completions.create(**request, extra_body=beams).choices
    scores = [choice.beam_score for choice in choices]
    assert scores == sorted(scores, reverse=True) and scores[0] < 0
    texts = [""] * 3
    for chunk in client.chat.completions.create(**request, extra_body=beams, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert texts == [choice.message.content for choice in choices] and len(set(texts)) == 3
    assert puppet.refusal("/v1/chat/completions", request | beams, n=50)["param"] == "n"
