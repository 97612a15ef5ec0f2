"""Embedders, classifiers and reward models against transformers, and how a folder says which it is."""

import json
import shutil

import pytest
import torch
from checkpoints import byte_tokenizer, edit_config, write_checkpoint
from loading import describe, refusal
from parity import (
    DEVICE,
    ON_GPU,
    SMALL_ENGINE,
    assert_rows_agree,
    device_flags,
    random_prompts,
    run_reference,
)
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing
from torch.nn.functional import linear, normalize
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

ENCODERS = {
    "bert": {"num_attention_heads": 3},
    "distilbert": {"hidden_dim": 136},
    "roberta": {"pad_token_id": 1, "type_vocab_size": 1, "layer_norm_eps": 1e-3},
    "xlm-roberta": {"pad_token_id": 5, "type_vocab_size": 1, "hidden_act": "relu"},
}
SETTINGS = ENCODERS | {
    "qwen3": {"head_dim": 32},
    "gpt2": {},
    "mixtral": {"num_local_experts": 2},
    "gemma2": {"head_dim": 32, "sliding_window": 19},
}
# One has RoBERTa's padding token in it, and one is longer than a step.
PROMPTS = [*random_prompts(300, (90, 1, 47, 16, 17, 150, 30, 9, 33, 64, 2, 21)), [7, 1, 8, 5, 9]]
TEXTS = [f"{'Pears ripen. ' * i}{i * i}" for i in range(14)]
WEIGHTS = "model.safetensors"
MEAN = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}


def write(folder, model_type, kind, **settings):
    write_checkpoint(folder, model_type, kind, **SETTINGS.get(model_type, {}) | settings)
    tokenizer = byte_tokenizer("[CLS]", "[SEP]")
    if model_type in ENCODERS:
        second = ":1" if model_type == "bert" else ""
        tokenizer.post_processor = TemplateProcessing(
            "[CLS] $A [SEP]", f"[CLS] $A [SEP] $B{second} [SEP]{second}", [("[CLS]", 256), ("[SEP]", 257)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def add_modules(folder, *modules):
    """Each is a class of sentence-transformers, and its settings or None."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, settings) in enumerate(modules, 1):
        listed.append({"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"})
        if settings is not None:
            (folder / f"{index}_{name}").mkdir()
            (folder / f"{index}_{name}/config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(listed))


def random_tensors(**shapes):
    torch.manual_seed(1)
    return {name: (torch.randn(shape) * 0.2).bfloat16().float() for name, shape in shapes.items()}


def like(rows, tensor):
    return tensor.to(rows.device, rows.dtype)


def embed(server, inputs=PROMPTS, **fields):
    return [item["embedding"] for item in server.post("/v1/embeddings", fields, input=inputs)["data"]]


def classify(server, inputs, **fields):
    return [item["probs"] for item in server.post("/classify", fields, input=inputs)["data"]]


def pool(server, **fields):
    return [item["data"] for item in server.post("/pooling", fields, input=PROMPTS)["data"]]


def states(model, prompts=PROMPTS):
    return [run_reference(model, prompt).last_hidden_state[0] for prompt in prompts]


def logits(model, prompts):
    return [run_reference(model, prompt).logits[0].float() for prompt in prompts]


@pytest.mark.parametrize("model_type", ENCODERS)
def test_an_encoder_embeds_by_its_first_token(model_type, serve, tmp_path):
    write(tmp_path, model_type, AutoModelForMaskedLM)
    ours = embed(serve(tmp_path, *device_flags(), *SMALL_ENGINE[:4]))
    assert_rows_agree(
        tmp_path, AutoModel, ours, lambda model: [normalize(rows[0], dim=0) for rows in states(model)]
    )


@pytest.mark.parametrize("model_type", SETTINGS)
def test_a_classifier_and_its_scores_of_pairs(model_type, serve, tmp_path):
    tokenizer = write(
        tmp_path / "classes",
        model_type,
        AutoModelForSequenceClassification,
        id2label=dict(enumerate("abcde")),
    )
    write(tmp_path / "scores", model_type, AutoModelForSequenceClassification, num_labels=1)
    server = serve(tmp_path / "classes", *device_flags(), *SMALL_ENGINE)
    prompts = [tokenizer.encode(text).ids for text in TEXTS]
    results = server.post("/classify", input=TEXTS)["data"]
    assert [result["label"] for result in results] == [
        "abcde"[torch.tensor(result["probs"]).argmax()] for result in results
    ]

    def expect_classes(model):
        rows = logits(model, prompts)
        return [row.softmax(-1) for row in rows] + rows

    ours = [result["probs"] for result in results] + classify(server, TEXTS, use_activation=False)
    assert_rows_agree(tmp_path / "classes", AutoModelForSequenceClassification, ours, expect_classes)

    def expect_score(model, pair):
        segments = {"token_type_ids": [pair.type_ids]} if model_type == "bert" else {}
        return run_reference(model, pair.ids, **segments).logits[0].sigmoid()

    pairs = [(query, text) for query in ("Which fruit?", "Is it ripe yet?", "?") for text in TEXTS]
    server = serve(tmp_path / "scores", *device_flags(), *SMALL_ENGINE)
    reply = server.post("/score", text_1=[pair[0] for pair in pairs], text_2=[pair[1] for pair in pairs])
    assert_rows_agree(
        tmp_path / "scores",
        AutoModelForSequenceClassification,
        [item["score"] for item in reply["data"]],
        lambda model: [expect_score(model, tokenizer.encode(*pair)) for pair in pairs],
    )


@pytest.mark.parametrize("model_type", ["bert", "roberta", "qwen3"])
def test_a_classifier_of_each_token(model_type, serve, tmp_path):
    write(tmp_path, model_type, AutoModelForTokenClassification, num_labels=3)
    ours = pool(serve(tmp_path, *device_flags(), *SMALL_ENGINE))
    assert_rows_agree(
        tmp_path,
        AutoModelForTokenClassification,
        ours,
        lambda model: [rows.softmax(-1) for rows in logits(model, PROMPTS)],
    )


def test_a_reward_model(serve, tmp_path):
    """transformers lacks its class, which is two projections with a ReLU between them."""
    write(tmp_path / "theirs", "qwen2", AutoModelForCausalLM)
    folder = shutil.copytree(tmp_path / "theirs", tmp_path / "ours")
    head = random_tensors(**{"0.weight": (96, 96), "0.bias": 96, "2.weight": (1, 96), "2.bias": 1})
    save_file(load_file(folder / WEIGHTS) | {f"score.{name}": head[name] for name in head}, folder / WEIGHTS)
    edit_config(folder, lambda config: config.update(architectures=["Qwen2ForRewardModel"]))
    assert describe(folder)["task"] == "reward"

    def reward(rows):
        first, first_bias, second, second_bias = (like(rows, tensor) for tensor in head.values())
        return linear(linear(rows, first, first_bias).relu(), second, second_bias)

    ours = pool(serve(folder, *device_flags(), *SMALL_ENGINE))
    assert_rows_agree(tmp_path / "theirs", AutoModel, ours, lambda model: list(map(reward, states(model))))


@pytest.mark.parametrize(
    ("settings", "expect"),
    [
        ({}, lambda rows: normalize(rows[-1], dim=0)),
        ({"pooling_type": "MEAN", "normalize": False}, lambda rows: rows.mean(0)),
        ({"pooling_type": "CLS", "dimensions": 10}, lambda rows: normalize(rows[0, :10], dim=0)),
        ({"pooling_type": "ALL", "use_activation": False, "step_tag_id": None}, lambda rows: rows),
    ],
)
def test_a_decoder_converts_to_an_embedder(settings, expect, serve, tmp_path):
    write(tmp_path, "qwen3", AutoModelForCausalLM)
    server = serve(
        tmp_path,
        *device_flags(),
        *SMALL_ENGINE,
        "--runner",
        "pooling",
        "--pooler-config",
        json.dumps(settings),
    )
    ours = pool(server) + pool(server)  # the second time, the prefix cache has them
    assert_rows_agree(tmp_path, AutoModel, ours, lambda model: 2 * list(map(expect, states(model))))


def test_a_decoder_that_is_not_causal_is_an_encoder(serve, tmp_path):
    write(tmp_path, "qwen3", AutoModel, is_causal=False)
    add_modules(tmp_path, ("Pooling", {"pooling_mode": "mean"}))
    ours = embed(serve(tmp_path, *device_flags(), *SMALL_ENGINE[:4]))
    assert_rows_agree(tmp_path, AutoModel, ours, lambda model: [rows.mean(0) for rows in states(model)])


def test_the_modules_of_sentence_transformers_are_followed(serve, tmp_path):
    write(tmp_path, "bert", AutoModel)
    plain = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
    add_modules(
        tmp_path,
        ("Pooling", MEAN),
        ("Dense", {"in_features": 96, "out_features": 40}),
        ("Dense", {"in_features": 40, "out_features": 13} | plain),
        ("Normalize", None),
    )
    first, bias, second = random_tensors(first=(40, 96), bias=40, second=(13, 40)).values()
    save_file({"linear.weight": first, "linear.bias": bias}, tmp_path / "2_Dense" / WEIGHTS)
    save_file({"linear.weight": second}, tmp_path / "3_Dense" / WEIGHTS)
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 150}')
    server = serve(tmp_path, *device_flags())
    assert "150" in server.refusal("/v1/embeddings", input=[[3] * 151])["message"]

    def expect(rows):
        inner = linear(rows.mean(0), like(rows, first), like(rows, bias)).tanh()
        return normalize(linear(inner, like(rows, second)), dim=0)

    assert_rows_agree(tmp_path, AutoModel, embed(server), lambda model: list(map(expect, states(model))))


def test_early_names_of_norms_load(serve, tmp_path):
    write(tmp_path / "theirs", "bert", AutoModel)
    folder = shutil.copytree(tmp_path / "theirs", tmp_path / "ours")
    tensors = load_file(folder / WEIGHTS).items()
    save_file(
        {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
            for name, tensor in tensors
        },
        folder / WEIGHTS,
    )
    ours, theirs = (
        embed(serve(each, *device_flags()), PROMPTS[:1]) for each in (folder, tmp_path / "theirs")
    )
    assert ours == theirs


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "names", [{"0": "ant", "1": "bee", "2": "cat"}, {"z": "cat", "A": "ant", "1": "bee"}]
)
def test_tokens_become_classes(tied, names, serve, tmp_path):
    tokenizer = write(tmp_path, "qwen3", AutoModelForCausalLM, tie_word_embeddings=tied)
    overrides = {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": list("A1z"),
        "method": "no_post_processing",
        "id2label": names,
    }
    server = serve(tmp_path, *device_flags(), *SMALL_ENGINE, "--hf-overrides", json.dumps(overrides))
    results = server.post("/classify", input=TEXTS)["data"]
    assert [result["label"] for result in results] == [
        ["ant", "bee", "cat"][torch.tensor(result["probs"]).argmax()] for result in results
    ]
    prompts, chosen = [tokenizer.encode(text).ids for text in TEXTS], tokenizer.encode("A1z").ids
    assert_rows_agree(
        tmp_path,
        AutoModelForCausalLM,
        [result["probs"] for result in results],
        lambda model: [rows[-1, chosen].softmax(-1) for rows in logits(model, prompts)],
    )


@pytest.mark.parametrize("method", [{"method": "from_2_way_softmax"}, {"is_original_qwen3_reranker": True}])
def test_two_tokens_become_a_score(method, serve, tmp_path):
    tokenizer = write(tmp_path, "qwen3", AutoModelForCausalLM, tie_word_embeddings=True)
    overrides = {"architectures": ["Qwen3ForSequenceClassification"], "classifier_from_token": ["n", "y"]}
    server = serve(tmp_path, *device_flags(), *SMALL_ENGINE, "--hf-overrides", json.dumps(overrides | method))
    ours = [item["score"] for item in server.post("/score", text_1="Fruit? ", text_2=TEXTS)["data"]]
    prompts, chosen = [tokenizer.encode(f"Fruit? {text}").ids for text in TEXTS], tokenizer.encode("ny").ids
    assert_rows_agree(
        tmp_path,
        AutoModelForCausalLM,
        ours,
        lambda model: [rows[-1, chosen].softmax(-1)[1] for rows in logits(model, prompts)],
    )


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooling")
    write(folder / "embedder", "bert", AutoModel)
    write(folder / "classifier", "bert", AutoModelForSequenceClassification, num_labels=3)
    write(folder / "decoder", "qwen3", AutoModelForCausalLM)
    return folder


@pytest.mark.parametrize(
    ("flags", "activate"),
    [
        (("--hf-overrides", '{"problem_type": "multi_label_classification"}'), torch.sigmoid),
        (("--hf-overrides", '{"problem_type": "regression"}'), lambda raw: raw),
        (("--pooler-config", '{"softmax": false, "logit_bias": 2}'), lambda raw: raw - 2),
    ],
)
def test_the_config_chooses_the_activation(flags, activate, originals, serve):
    raw = classify(serve(originals / "classifier", *device_flags()), TEXTS[:1], use_activation=False)
    ours = classify(serve(originals / "classifier", *device_flags(), *flags), TEXTS[:1])
    assert ours[0] == pytest.approx(activate(torch.tensor(raw[0])).tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "flags", "task"),
    [
        ("embedder", (), "embed"),
        ("classifier", (), "classify"),
        ("classifier", ("--convert", "embed"), "embed"),
        ("decoder", (), "generate"),
        ("decoder", ("--hf-overrides", '{"architectures": ["Qwen3Model"]}'), "embed"),
        ("decoder", ("--load-format", "dummy", "--convert", "classify"), "classify"),
    ],
)
def test_the_task_is_detected(name, flags, task, originals):
    assert describe(originals / name, *flags)["task"] == task


def test_the_dummy_shape_embeds(serve):
    server = serve("all-minilm-l6-v2", "--load-format", "dummy", *device_flags())
    vectors = torch.tensor(embed(server, PROMPTS[:2]))
    assert vectors.shape == (2, 384)
    assert vectors.norm(dim=1).tolist() == pytest.approx([1, 1])


def overriding(**values):
    return ("--hf-overrides", json.dumps(values))


ROWS = {"classifier_from_token": ["a", "b", "c"], "method": "no_post_processing"}
FLAG_FAULTS = {
    "cannot generate": ("embedder", ("--runner", "generate")),
    "LAST, CLS, MEAN or ALL": ("embedder", ("--pooler-config", '{"pooling_type": "STEP"}')),
    "max_embed_len is not supported": ("embedder", ("--pooler-config", '{"max_embed_len": 9}')),
    "from 1 to 96": ("embedder", ("--pooler-config", '{"dimensions": 97}')),
    "--convert embed runs": ("embedder", overriding(architectures=["BertForQuestionAnswering"])),
    '"relative_key"': ("embedder", overriding(position_embedding_type="relative_key")),
    "classifier.weight has the shape [3, 96]": ("classifier", overriding(num_labels=4)),
    "id2label must name": ("classifier", overriding(id2label={"0": "a", "1": "b", "3": "c"})),
    "this is an encoder": ("classifier", overriding(**ROWS)),
    "needs --runner pooling": ("decoder", ("--pooler-config", "{}")),
    "give --convert embed or classify": ("decoder", ("--runner", "pooling", "--convert", "none")),
    "give classifier_from_token": ("decoder", ("--convert", "classify")),
    "could be indices or tokens": (
        "decoder",
        overriding(**ROWS | {"classifier_from_token": ["1", "0"], "id2label": {"0": "no", "1": "yes"}}),
    ),
    "method must be": ("decoder", overriding(classifier_from_token=["a"])),
    "must be two tokens": ("decoder", overriding(**ROWS | {"method": "from_2_way_softmax"})),
    '"pear" in classifier_from_token': ("decoder", overriding(**ROWS | {"classifier_from_token": ["pear"]})),
    'no name for "b"': ("decoder", overriding(**ROWS, id2label={"a": "ant"})),
}
MODULE_FAULTS = {
    "models.CNN is not supported": [("CNN", None)],
    "max_tokens is not supported": [("Pooling", {"pooling_mode_max_tokens": True})],
    "has 2": [("Pooling", MEAN | {"pooling_mode_cls_token": True})],
    "1_Pooling/config.json": [("Pooling", None)],
    "cannot come here": [("Normalize", None)],
    "in_features must be 96": [("Pooling", MEAN), ("Dense", {"in_features": 8, "out_features": 8})],
    "2_Dense has no weights": [("Pooling", MEAN), ("Dense", {"in_features": 96, "out_features": 8})],
}


@pytest.mark.parametrize("cause", FLAG_FAULTS)
def test_flags_that_do_not_suit_are_refused_with_the_cause(cause, originals):
    name, flags = FLAG_FAULTS[cause]
    assert cause in refusal(originals / name, *flags)


@pytest.mark.parametrize("cause", MODULE_FAULTS)
def test_modules_that_cannot_be_followed_are_refused_with_the_cause(cause, originals, tmp_path):
    folder = shutil.copytree(originals / "embedder", tmp_path / "model")
    add_modules(folder, *MODULE_FAULTS[cause])
    assert cause in refusal(folder)


SENTENCES = [
    "A warm, funny and moving film.",
    "Dull beyond belief; I left at 9:30.",
    "Zürich 🌧️ 東京",
    "x " * 200,
]
published = pytest.mark.skipif(
    ON_GPU, reason="downloads published weights, and compares float32, which runs on the CPU"
)


@published
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_a_published_embedder(name, serve):
    ours = embed(serve(name, *device_flags()), SENTENCES)
    prompts = AutoTokenizer.from_pretrained(name)(SENTENCES)["input_ids"]
    assert_rows_agree(
        name,
        AutoModel,
        ours,
        lambda model: [normalize(rows.mean(0), dim=0) for rows in states(model, prompts)],
    )


@published
def test_a_quantised_embedder_stays_close(serve):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    plain, quantised = (
        torch.tensor(embed(serve(name, *device_flags(), *flags), SENTENCES))
        for flags in ((), ("--quantization", "int8"))
    )
    assert not plain.equal(quantised)
    assert (plain * quantised).sum(1).min() > 0.995


@published
def test_a_published_cross_encoder_gives_its_raw_scores(serve):
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "Was the film good?"
    ours = [
        item["score"]
        for item in serve(name, *device_flags()).post("/score", text_1=query, text_2=SENTENCES)["data"]
    ]
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert_rows_agree(
        name,
        AutoModelForSequenceClassification,
        ours,
        lambda model: [
            model(**tokenizer(query, text, return_tensors="pt").to(DEVICE)).logits for text in SENTENCES
        ],
    )


@published
def test_a_published_classifier(serve):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    server = serve(name, *device_flags())
    assert [item["label"] for item in server.post("/classify", input=SENTENCES[:2])["data"]] == [
        "POSITIVE",
        "NEGATIVE",
    ]
    prompts = AutoTokenizer.from_pretrained(name)(SENTENCES)["input_ids"]
    assert_rows_agree(
        name,
        AutoModelForSequenceClassification,
        classify(server, SENTENCES, use_activation=False),
        lambda model: logits(model, prompts),
    )
