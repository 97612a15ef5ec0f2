"""Embeddings, classes and scores over HTTP and in batch files, from small published models on one port."""

import base64
import json
import math
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from puppet import say
from serving import STOKER, Server, request_fields

EMBEDDER, RERANKER = "minilm", "ms-marco-minilm"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FLAGS = ("--device", "cpu", "--dtype", "float32", "--threads", "1")
TEXTS = ["A cat sits on the mat.", "Shares fell sharply on Monday.", "A kitten is lying on a rug."]
QUERY = "What is the capital of France?"
DOCUMENTS = ["Pears are sweet.", "Paris is the capital of France.", "France makes cheese."]
LONG = "word " * 600


@pytest.fixture(scope="module")
def server(puppet_folder):
    with Server(puppet_folder, EMBEDDER, RERANKER, CLASSIFIER, *FLAGS) as server:
        yield server


def near(values):
    return pytest.approx(values, abs=1e-5)


def column(reply, key):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return [item[key] for item in reply["data"]]


def embed(server, texts, **fields):
    return column(server.post("/v1/embeddings", model=EMBEDDER, input=texts, **fields), "embedding")


def score(server, model=RERANKER, **fields):
    return column(server.post("/score", model=model, **fields), "score")


def dot(first, second):
    return sum(a * b for a, b in zip(first, second, strict=True))


def test_the_openai_client_gets_the_same_floats_through_base64(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    reply = client.embeddings.create(model=EMBEDDER, input=TEXTS)
    cat, shares, kitten = vectors = [item.embedding for item in reply.data]
    assert dot(cat, cat) == near(1) and dot(cat, kitten) > 0.5 > dot(cat, shares)
    counts = [server.post("/tokenize", model=EMBEDDER, prompt=text)["count"] for text in TEXTS]
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (
        EMBEDDER,
        sum(counts),
        sum(counts),
    )
    assert [near(vector) for vector in vectors] == embed(server, TEXTS)
    (floats,), (text,) = embed(server, TEXTS[0]), embed(server, TEXTS[0], encoding_format="base64")
    assert base64.b64decode(text) == struct.pack("<384f", *floats)


def test_token_ids_dimensions_and_raw_vectors(server):
    (whole,) = embed(server, TEXTS[0])
    tokens = server.post("/tokenize", model=EMBEDDER, prompt=TEXTS[0])["tokens"]
    assert embed(server, tokens) == embed(server, [tokens]) == [near(whole)]
    length = math.sqrt(dot(whole[:8], whole[:8]))
    assert embed(server, TEXTS[0], dimensions=8) == [near([value / length for value in whole[:8]])]
    (raw,) = embed(server, TEXTS[0], use_activation=False)
    assert dot(raw, raw) > 2 and [value / math.sqrt(dot(raw, raw)) for value in raw] == near(whole)


@pytest.mark.parametrize("texts", ["", " ", ["pear", ""]])
def test_an_empty_text_gives_a_vector_or_a_400(server, texts):
    for special in (True, False):
        body = {"model": EMBEDDER, "input": texts, "add_special_tokens": special}
        reply = server.request("POST", "/v1/embeddings", body)
        if special:
            assert all(dot(vector, vector) == near(1) for vector in column(reply.json(), "embedding"))
        else:
            assert reply.status == 400


def test_a_long_input_is_named_or_cut_on_request(server):
    error = server.refusal("/v1/embeddings", model=EMBEDDER, input=["pear", LONG])
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input[1]")
    assert embed(server, LONG, truncate_prompt_tokens=5) == [near(embed(server, "word word word")[0])]
    limit = server.get(f"/v1/models/{EMBEDDER}")["max_model_len"]
    reply = server.post("/v1/embeddings", model=EMBEDDER, input=LONG, truncate_prompt_tokens=-1)
    assert reply["usage"]["prompt_tokens"] == limit


def test_a_pair_is_cut_only_on_request(server):
    assert (
        server.refusal("/score", model=RERANKER, text_1="why", text_2=LONG)["code"]
        == "context_length_exceeded"
    )
    cut = score(server, text_1="why", text_2=LONG, truncate_prompt_tokens=7, use_activation=False)
    assert cut == near(score(server, text_1="why", text_2="word word word", use_activation=False))


def test_scores_of_one_to_one_one_to_many_and_many_to_many(server):
    alone = [score(server, text_1=QUERY, text_2=document)[0] for document in DOCUMENTS]
    assert max(alone) == alone[1]
    assert score(server, text_1=QUERY, text_2=DOCUMENTS) == near(alone)
    assert score(server, queries=[QUERY] * 3, documents=DOCUMENTS) == near(alone)
    reply = server.post("/v1/score", model=RERANKER, text_1=[QUERY], text_2=DOCUMENTS)
    assert (column(reply, "score"), column(reply, "object")) == (near(alone), ["score"] * 3)
    first, *others = embed(server, TEXTS)
    assert score(server, EMBEDDER, text_1=TEXTS[0], text_2=TEXTS[1:]) == near(
        [dot(first, one) for one in others]
    )


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_reranking_puts_the_best_first(server, path):
    scores = score(server, text_1=QUERY, text_2=DOCUMENTS)
    request = {"model": RERANKER, "query": QUERY, "documents": DOCUMENTS}
    results = server.post(path, request)["results"]
    assert results == [
        {"index": index, "relevance_score": near(scores[index]), "document": {"text": DOCUMENTS[index]}}
        for index in (1, 2, 0)
    ]
    wrapped = [{"text": text} for text in DOCUMENTS]
    best = server.post(path, request, documents=wrapped, top_n=1, return_documents=False)["results"]
    assert best == [{"index": 1, "relevance_score": near(scores[1])}]
    assert len(server.post(path, request, top_n=9)["results"]) == 3


def test_a_classifier_gives_its_own_labels(server):
    request = {"model": CLASSIFIER, "input": ["I loved it.", "It was dreadful."]}
    reply = server.post("/classify", request)
    assert (column(reply, "label"), reply["labels"]) == (["POSITIVE", "NEGATIVE"], ["NEGATIVE", "POSITIVE"])
    assert column(reply, "num_classes") == [2, 2]
    logits = column(server.post("/classify", request, use_activation=False), "probs")
    for (first, second), probabilities in zip(logits, column(reply, "probs"), strict=True):
        positive = 1 / (1 + math.exp(first - second))
        assert probabilities == near([1 - positive, positive])


def test_a_chat_model_weighs_the_labels_of_a_request(server):
    labels = ["red", "red green", "é"]
    reply = server.post("/classify", input=["a", "b"], labels=labels, instruction="Which?")
    assert reply["labels"] == labels
    for item in reply["data"]:
        assert (sum(item["probs"]), item["num_classes"]) == (near(1), 3)
        assert item["label"] == labels[item["probs"].index(max(item["probs"]))]
    chat = server.post(
        "/classify", messages=[{"role": "user", "content": "a"}], labels=labels, instruction="Which?"
    )
    assert column(chat, "probs") == [near(reply["data"][0]["probs"])]


def test_pooling_gives_what_the_pooler_does(server, serve):
    pooled = server.post("/pooling", model=EMBEDDER, input=TEXTS[0], task="embed")
    assert column(pooled, "data") == [near(embed(server, TEXTS[0])[0])]
    by_token = serve(EMBEDDER, *FLAGS, "--pooler-config", '{"pooling_type": "ALL"}')
    reply = by_token.post("/pooling", input=TEXTS[0], task="token_embed", use_activation=False)
    (rows,) = column(reply, "data")
    assert len(rows) == reply["usage"]["prompt_tokens"]
    mean = [sum(values) / len(rows) for values in zip(*rows, strict=True)]
    assert [near(mean)] == embed(server, TEXTS[0], use_activation=False)


def test_a_converted_chat_model_embeds_messages(serve, puppet_folder):
    converted = serve(puppet_folder, *FLAGS, "--runner", "pooling", "--convert", "embed")
    messages = [{"role": "user", "content": "Hi"}]
    for opens_reply in ({}, {"add_generation_prompt": True}):
        prompt = converted.post(
            "/tokenize", {"add_generation_prompt": False} | opens_reply, messages=messages
        )
        expected = converted.post("/v1/embeddings", input=prompt["tokens"])
        reply = converted.post("/v1/embeddings", opens_reply, messages=messages)
        assert (reply["data"], reply["usage"]) == (expected["data"], expected["usage"])


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/v1/embeddings", {"input": []}, "input must hold from 1"),
        ("/v1/embeddings", {"input": ["a"] * 4097}, "4096"),
        ("/v1/embeddings", {}, "input is required"),
        ("/v1/embeddings", {"input": ["a", 1]}, "input must be a string"),
        ("/v1/embeddings", {"input": [[]]}, "empty"),
        ("/v1/embeddings", {"input": [10**6]}, "1000000"),
        ("/v1/embeddings", {"input": "a", "messages": []}, "both"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "bytes"}, "encoding_format"),
        ("/v1/embeddings", {"input": "a", "embed_dtype": "float16"}, "embed_dtype"),
        ("/v1/embeddings", {"input": "a", "model": None}, "embed"),
        ("/pooling", {"input": "a", "task": "classify"}, "task must be embed"),
        ("/classify", {"input": "a"}, EMBEDDER),
        ("/classify", {"input": "a", "model": None}, "labels"),
        ("/classify", {"input": "a", "model": None, "labels": ["a", "a"]}, "labels"),
        ("/classify", {"input": "a", "model": None, "labels": ["a"] * 129}, "128"),
        ("/classify", {"input": "a", "model": CLASSIFIER, "labels": ["a", "b"]}, "labels"),
        ("/classify", {"input": "a", "model": CLASSIFIER, "instruction": "Why?"}, "needs labels"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["a", "b", "c"]}, "3, not 2"),
        ("/score", {"text_1": "a", "text_2": [7]}, "text_2 must be a string"),
        ("/rerank", {"query": "a", "documents": []}, "documents must hold"),
        ("/rerank", {"query": ["a"], "documents": ["a"]}, "query"),
        ("/v1/completions", {"prompt": "a"}, EMBEDDER),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_names_the_cause(server, path, fields, cause):
    assert cause in server.refusal(path, {"model": EMBEDDER} | fields)["message"]


def test_openapi_lists_fields_that_are_read(server):
    document = server.get("/openapi.json")
    usable = {"input": "a", "query": "a", "documents": ["b"], "text_1": "a"}
    models = {"/v1/embeddings": EMBEDDER, "/pooling": EMBEDDER, "/classify": CLASSIFIER}
    paths = [path for path in document["paths"] if path in models or path.endswith(("/score", "/rerank"))]
    assert len(paths) == 8
    for path in paths:
        fields = usable | {"model": models.get(path, RERANKER)}
        server.post(path, fields)
        for name in request_fields(document, document["paths"][path]["post"]):
            server.refusal(path, fields | {name: 0.5})


def test_chat_embeddings_and_reranking_share_a_port(server):
    def chat():
        reply = server.post(
            "/v1/chat/completions", say("colours"), messages=[{"role": "user", "content": "Hi"}]
        )
        return reply["choices"][0]["message"]["content"]

    jobs = [chat, lambda: embed(server, TEXTS)[2], lambda: score(server, text_1=QUERY, text_2=DOCUMENTS)]
    expected = ["red green blue", near(jobs[1]()), near(jobs[2]())]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda job: job(), jobs * 8)) == expected * 8
    server.wait_until_idle()
    assert all(
        model["prompt_tokens"] > 0 for model in server.get("/stats")["models"] if model["name"] != CLASSIFIER
    )


@pytest.mark.parametrize(
    ("model", "requests"),
    [
        (EMBEDDER, {"/v1/embeddings": {"input": TEXTS[0]}, "/pooling": {"input": TEXTS[0]}}),
        (CLASSIFIER, {"/classify": {"input": TEXTS[0]}}),
        (
            RERANKER,
            {
                "/score": {"text_1": QUERY, "text_2": TEXTS[0]},
                "/v1/rerank": {"query": QUERY, "documents": DOCUMENTS},
            },
        ),
    ],
)
def test_a_batch_file_gives_what_the_routes_do(server, tmp_path, model, requests):
    lines = [{"custom_id": url, "method": "POST", "url": url, "body": body} for url, body in requests.items()]
    lines.append(lines[0] | {"custom_id": "bad", "body": {}})
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    subprocess.run(
        [STOKER, "batch", model, *FLAGS, "-i", tmp_path / "in", "-o", tmp_path / "out"], check=True
    )
    rows = {row["custom_id"]: row for row in map(json.loads, (tmp_path / "out").read_text().splitlines())}
    assert "is required" in rows["bad"]["error"]["message"]
    for url, body in requests.items():
        fresh = {"id": None, "created": None}
        assert rows[url]["response"]["body"] | fresh == server.post(url, body, model=model) | fresh


def test_show_describes_a_pooler(server):
    shown = subprocess.run(
        [STOKER, "show", EMBEDDER, *FLAGS], capture_output=True, text=True, check=True
    ).stdout
    assert (
        "task      embed\n" in shown
        and "pooling   mean, to 384 numbers\n" in shown
        and "sampling" not in shown
    )
