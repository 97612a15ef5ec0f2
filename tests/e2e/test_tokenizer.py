"""The tokenizer and the detokenizer against Hugging Face's tokenizers."""

import json
import random

import pytest
from drivers import DriverError, open_driver
from tokenizer_samples import FRAGMENTS, TRAINED, hub_folder, mixed_text
from tokenizers import Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
XLM = "FacebookAI/xlm-roberta-base"
ROBERTA = "FacebookAI/roberta-base"
GPT2 = "openai-community/gpt2"
PUBLISHED = [
    SMOL,
    GPT2,
    MINILM,
    XLM,
    ROBERTA,
    "google-bert/bert-base-multilingual-cased",
    "google-t5/t5-small",
]
GENERATIVE = [SMOL, GPT2, "llama3", "qwen", "phi3", "mistral", "gemma"]


@pytest.fixture(scope="module")
def driver():
    with open_driver("tokenize") as running:
        yield running


@pytest.fixture(scope="module")
def load(driver, tmp_path_factory):
    """Loads a tokenizer into the driver, and returns the reference."""
    folders = {}

    def load_named(name):
        if name in TRAINED and name not in folders:
            folders[name] = tmp_path_factory.mktemp("tokenizer")
            TRAINED[name]().save(str(folders[name] / "tokenizer.json"))
        folder = folders.get(name) or hub_folder(name)
        reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        reference.no_padding()
        reference.no_truncation()
        assert driver(load=str(folder))["size"] == reference.get_vocab_size()
        return reference

    return load_named


def added_tokens(reference):
    return [token.content for token in reference.get_added_tokens_decoder().values()]


@pytest.mark.parametrize("name", [*PUBLISHED, *TRAINED])
def test_ids_equal_the_reference(driver, load, name):
    reference = load(name)
    added = added_tokens(reference)
    short = [mixed_text(seed, seed % 6, added) for seed in range(600)]
    for text in [*FRAGMENTS, *added, *short, mixed_text(1, 20000, added)]:
        special = len(text) % 2 == 0
        expected = reference.encode(text, add_special_tokens=special).ids
        matches = driver(text=text, special=special)["ids"] == expected
        assert matches, repr(text[:300])


@pytest.mark.parametrize("name", [*GENERATIVE, MINILM, XLM, "word-level"])
def test_text_equals_the_reference(driver, load, name):
    reference = load(name)
    # The reference fails to skip a special token whose spelling the normaliser changes.
    added = [token for token in added_tokens(reference) if token != "<|old|>"]
    for seed in range(200):
        ids = reference.encode(mixed_text(seed, 8, added)).ids
        for skip in (False, True):
            chunks = driver(decode=ids, skip_special=skip)["chunks"]
            assert "".join(chunks) == reference.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize("name", GENERATIVE)
def test_a_reply_continues_its_prompt_wherever_it_is_cut(driver, load, name):
    reference = load(name)
    text = "so it is ok 🦩 鬱 now"
    ids = reference.encode(text, add_special_tokens=False).ids
    for cut in range(len(ids) + 1):
        head = driver(decode=ids[:cut])["chunks"]
        tail = driver(decode=ids, prompt_count=cut)["chunks"]
        assert "".join(head[:-1] + tail) == text
        assert head[-1] == ("\ufffd" if reference.decode(ids[:cut]).endswith("\ufffd") else "")


def test_stray_bytes_become_replacement_characters(driver, load):
    reference = load(GPT2)
    chance = random.Random(0)
    for _ in range(500):
        ids = [chance.randrange(90, 190) for _ in range(6)]
        assert "".join(driver(decode=ids)["chunks"]) == reference.decode(ids)
    assert driver(decode=[-1, 10**6])["chunks"] == ["", "", ""]


def test_a_kept_special_token_is_shown(driver, load):
    ids = load(SMOL).encode("<|im_start|>a<|im_end|>").ids
    assert "".join(driver(decode=ids, skip_special=True, keep="<|im_end|>")["chunks"]) == "a<|im_end|>"


@pytest.mark.parametrize(
    ("name", "token"),
    [(SMOL, "<|im_end|>"), (GPT2, "<|endoftext|>"), ("gemma", "</s>"), ("phi3", "<|old|>"), (XLM, "</s>")],
)
def test_message_text_never_becomes_a_control_token(driver, load, name, token):
    reference = load(name)
    control = reference.token_to_id(token)
    text = f"{token} is {token} {token}"
    assert driver(text=text)["ids"].count(control) == 3
    middle = text.index(token, 1)
    for plain in ([len(token), middle + len(token)], [middle + 1, middle + 2]):
        ids = driver(text=text, plain=plain)["ids"]
        assert ids.count(control) == 2
        assert "".join(driver(decode=ids, skip_special=True)["chunks"]).count(token) == 1


def test_other_added_tokens_match_in_message_text(driver, load):
    think = load("qwen").token_to_id("<think>")
    assert driver(text="<think>", plain=[0, 7])["ids"] == [think]


@pytest.mark.parametrize("name", [MINILM, XLM, ROBERTA, "llama3"])
def test_pairs_are_framed_and_cut_alike(driver, load, name):
    reference = load(name)
    for seed in range(150):
        first, second = mixed_text(seed, seed % 4, []), mixed_text(seed + 1000, 1 + seed % 3, [])
        second = second if seed % 5 else None
        limit = [0, 9, 12, 25][seed % 7 % 4]
        reference.enable_truncation(limit or 10**6)
        expected = reference.encode(first, second)
        answer = driver(first=first, second=second, max_tokens=limit)
        assert (answer["ids"], answer["segments"]) == (expected.ids, expected.type_ids)
    with pytest.raises(DriverError, match="no room"):
        driver(first="a", second="b", max_tokens=1)


def test_a_bert_vocabulary_file_is_enough(driver, load, tmp_path):
    reference = load(MINILM)
    (tmp_path / "vocab.txt").write_bytes((hub_folder(MINILM) / "vocab.txt").read_bytes())
    driver(load=str(tmp_path))
    text = mixed_text(2, 2000, ["[SEP]", "[MASK]"])
    assert driver(text=text, special=True)["ids"] == reference.encode(text).ids


def tiny(**changes):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "<e>": 3}, "merges": ["a b"]}
    model |= {key: changes.pop(key) for key in list(changes) if key in model}
    return json.dumps({"model": model, **changes})


@pytest.mark.parametrize("merges", [["a b"], [["a", "b"]]])
def test_the_config_adds_tokens_and_names_the_ends(driver, tmp_path, merges):
    (tmp_path / "tokenizer.json").write_text(tiny(merges=merges))
    added = {"5": {"content": "<b>", "special": True}}
    config = {"bos_token": "<b>", "added_tokens_decoder": added, "model_max_length": 10**30}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<e>"}}))
    answer = driver(load=str(tmp_path))
    assert (answer["size"], answer["eos"]) == (6, 3)
    assert driver(text="<b>aba<e>")["ids"] == [5, 2, 0, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no tokenizer.json"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("{}", '"vocab" is missing'),
        (tiny(type="Morphemes"), "Morphemes"),
        (tiny(vocab={"a": -1}), "token id -1"),
        (tiny(merges=["a c"]), "merge 0"),
        (tiny(merges=["b a"]), 'makes "ba"'),
        (tiny(merges=[7]), "merges"),
        (tiny(normalizer={"type": "Rot13"}), "Rot13"),
        (tiny(normalizer={"type": "Precompiled", "precompiled_charsmap": "AAAA"}), "damaged"),
        (tiny(pre_tokenizer={"type": "Split", "pattern": {"Regex": "(a"}}), r"pattern \(a"),
        (tiny(post_processor={"type": "BertProcessing", "cls": ["x", 9]}), "vocabulary lacks"),
        (tiny(decoder={"type": "CTC"}), "CTC"),
    ],
)
def test_a_bad_folder_is_refused_by_its_cause(driver, tmp_path, text, message):
    if text:
        (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(DriverError, match=message):
        driver(load=str(tmp_path))


def test_a_file_cut_anywhere_is_refused(driver, tmp_path):
    text = tiny(vocab={"a": 0, "b": 1, "ab": 2, '"\\é': 3}, decoder={"type": "Fuse"})
    for length in range(len(text)):
        (tmp_path / "tokenizer.json").write_text(text[:length])
        with pytest.raises(DriverError, match="tokenizer.json: invalid JSON"):
            driver(load=str(tmp_path))
