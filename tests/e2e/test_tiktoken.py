"""Kimi's form of tokenizer, against a plain statement of tiktoken's rules."""

import json
import random
from collections import Counter

import pytest
from drivers import DriverError, open_driver
from kimi_reference import WORD, encode, write_tiktoken
from tokenizer_samples import FRAGMENTS, mixed_text

BYTES = [bytes([byte]) for byte in range(256)]
TEXTS = [*FRAGMENTS, "中文、句子。Hello世界World's", *(mixed_text(seed, seed % 6, []) for seed in range(300))]


@pytest.fixture(scope="module")
def driver():
    with open_driver("tokenize") as running:
        yield running


def test_ids_and_text_equal_the_reference(driver, tmp_path):
    """Tokens are common runs of bytes in random order. Some lie across two words, so a missed cut shows."""
    whole = "".join(TEXTS).encode()
    runs = Counter(whole[at : at + size] for size in range(2, 7) for at in range(len(whole) - size))
    common = [run for run, _ in runs.most_common(6000)]
    tokens = BYTES + random.Random(0).sample(common, len(common))
    ranks = {token: rank for rank, token in enumerate(tokens)}
    write_tiktoken(tmp_path, tokens, ["<|im_end|>"])
    assert driver(load=str(tmp_path))["size"] == len(tokens) + 1
    assert WORD.findall("中文、句Hello世") == ["中文", "、", "句", "Hello", "世"]
    for text in TEXTS:
        ids = driver(text=text, special=True, plain=[0, len(text.encode())])["ids"]
        assert ids == encode(text, ranks), repr(text[:300])
        assert "".join(driver(decode=ids)["chunks"]) == text
    assert driver(text="a<|im_end|>")["ids"] == [ord("a"), len(tokens)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("YWI=", "line 257: a token in base64 and the rank 256"),
        ("YWI= 300", "the rank 256"),
        ("Y*I= 256", "base64"),
        (" 256", "from 1 to 1024 bytes"),
    ],
)
def test_a_bad_line_is_named(driver, tmp_path, line, cause):
    write_tiktoken(tmp_path, BYTES, [])
    with (tmp_path / "tiktoken.model").open("a") as file:
        file.write(line)
    with pytest.raises(DriverError, match=cause):
        driver(load=str(tmp_path))


def test_a_missing_byte_and_another_class_are_refused(driver, tmp_path):
    write_tiktoken(tmp_path, BYTES[:200], [])
    with pytest.raises(DriverError, match="the byte 200 has no token"):
        driver(load=str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "QWenTokenizer"}))
    with pytest.raises(DriverError, match="must be Kimi's TikTokenTokenizer"):
        driver(load=str(tmp_path))
