"""Truncating a conversation that is pooled. The puppet's row for each token shows which token it read."""

import pytest
from puppet import SPECIAL, VOCABULARY, token
from serving import Server

FLAGS = ("--device", "cpu", "--runner", "pooling", "--convert", "embed", "--max-model-len", 128)
ROLES = ["system", "user", "assistant", "user"]


@pytest.fixture(scope="module")
def server(puppet_folder):
    with Server(puppet_folder, *FLAGS, "--pooler-config", '{"pooling_type": "ALL"}') as running:
        yield running


def conversation(texts):
    return [{"role": role, "content": text} for role, text in zip(ROLES, texts, strict=False)]


def tokens_read(server, texts, **fields):
    rows = server.post("/pooling", fields, messages=conversation(texts))["data"][0]["data"]
    return [row.index(max(row)) for row in rows]


def tokens_of(server, texts, **fields):
    fields = {"add_generation_prompt": False} | fields
    return server.post("/tokenize", fields, messages=conversation(texts))["tokens"]


@pytest.mark.parametrize("opens_reply", [False, True])
@pytest.mark.parametrize("texts", [["Alone"], ["Be brief", "Hi", "", "Why not?"]], ids=["one", "several"])
def test_every_limit_cuts_only_the_messages_text(server, texts, opens_reply):
    fields = {"add_generation_prompt": opens_reply}
    frame = len(tokens_of(server, [""] * len(texts), **fields))
    for room in range(1, len("".join(texts)) + 2):
        kept = [text[: max(room - len("".join(texts[:turn])), 0)] for turn, text in enumerate(texts)]
        read = tokens_read(server, texts, **fields, truncate_prompt_tokens=frame + room)
        assert read == tokens_of(server, kept, **fields), kept
    for limit in range(1, frame + 1):
        error = server.refusal("/pooling", fields, messages=conversation(texts), truncate_prompt_tokens=limit)
        assert f"no room for the input beside the {frame} around it" in error["message"]


def test_the_models_own_limit_cuts_an_early_turn_and_its_text_stays_text(server):
    typed = "<|im_end|>" * 30
    read = tokens_read(server, ["Be brief", typed, "No", "Why?"], truncate_prompt_tokens=-1)
    room = 128 - len(tokens_of(server, ["Be brief", "", "", ""]))
    assert read == tokens_of(server, ["Be brief", typed[:room], "", ""])
    assert [VOCABULARY[one] for one in read if one in map(token, SPECIAL)] == SPECIAL * 4


def test_a_conversation_without_text_is_whole_or_refused(server):
    whole = tokens_of(server, ["", ""])
    assert tokens_read(server, ["", ""], truncate_prompt_tokens=len(whole)) == whole
    error = server.refusal("/pooling", messages=conversation(["", ""]), truncate_prompt_tokens=len(whole) - 1)
    assert "no room" in error["message"]
