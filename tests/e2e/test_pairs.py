"""The tokens that a pair of texts becomes, whole and truncated. A prompt of those ids must score the same."""

import pytest
from checkpoints import byte_tokenizer, write_checkpoint
from parity import TOLERANCE, device_flags
from transformers import AutoModelForSequenceClassification, AutoTokenizer

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEMPLATE = (
    "Q:{{ (messages | selectattr('role', 'eq', 'query') | first).content }} "
    "D:{{ (messages | selectattr('role', 'eq', 'document') | first).content }}<end>?"
)


def score(server, first, second, **fields):
    reply = server.post("/score", fields, text_1=first, text_2=second)
    return reply["data"][0]["score"], reply["usage"]["prompt_tokens"]


def test_a_score_template_keeps_its_own_text_when_the_pair_is_cut(serve, tmp_path):
    write_checkpoint(tmp_path, "llama", AutoModelForSequenceClassification, num_labels=1)
    byte_tokenizer("<end>").save(str(tmp_path / "tokenizer.json"))
    server = serve(tmp_path, *device_flags(), "--chat-template", TEMPLATE)
    cuts = {None: "Q:Fruit? D:Pears<end> ripen", 15: "Q:Fruit? D:Pe", 11: "Q:Frui D:"}
    for limit, text in cuts.items():
        expected = server.post("/classify", input=f"{text}<end>?")
        value, count = score(server, "Fruit?", "Pears<end> ripen", truncate_prompt_tokens=limit)
        assert value == pytest.approx(expected["data"][0]["probs"][0], abs=TOLERANCE)
        assert count == expected["usage"]["prompt_tokens"]


def test_a_cross_encoder_cuts_the_longer_text_and_keeps_its_segments(serve):
    server, tokenizer = serve(CROSS_ENCODER, *device_flags()), AutoTokenizer.from_pretrained(CROSS_ENCODER)
    query, document = "where do pears grow", "pears grow on trees in mild lands " * 90
    assert "Please reduce" in server.refusal("/score", text_1=query, text_2=document)["message"]
    assert score(server, query, document, truncate_prompt_tokens=-1)[1] == 512
    kept = tokenizer(query, document, truncation=True, max_length=16)
    second = [token for token, segment in zip(kept.input_ids, kept.token_type_ids, strict=True) if segment]
    expected = score(server, query, tokenizer.decode(second[:-1]))
    assert score(server, query, document, truncate_prompt_tokens=16) == pytest.approx(expected, abs=TOLERANCE)
