"""Texts to tokenize, and small tokenizers trained with each model family's pipeline."""

import json
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

PROSE = "\n".join(topics.values())
FRAGMENTS = [
    *[" ", "  ", " " * 70, "\n", "\n\n", "\r\n", "\t", " \n ", "\xa0", "\x85", "\u3000", "\u180e", "\u200b"],
    *["\0", "\x1c", "\x7f", "\ufffd", "\ufeff", "\xad", "▁", "▁▁x", "Ġ", "##", "<0x41>", "_", "\\", '"'],
    *["'s", "'LL", "'ſ", "don't", "it’s", "HTTPServer", "camelCase", "x" * 130, "=" * 90, "...", "a/b\n"],
    *[
        "1",
        "1234567",
        "3.14",
        "٣٤٥",
        "²",
        "½",
        "Ⅻ",
        "①",
        "café",
        "cafe\u0301",
        "q\u0323\u0307",
        "Å",
        "ﬁ",
        "ǅ",
    ],
    *[
        "İstanbul",
        "ΟΔΟΣ",
        "Straße",
        "дорога",
        "مرحبا",
        "שָׁלוֹם",
        "नमस्ते",
        "ภาษาไทย",
        "한국어",
        "\u1112\u1161\u11ab",
    ],
    *[
        "你好，世界",
        "鬱",
        "漢字かな交じり文" * 9,
        "ｶﾞ",
        "Ｆｕｌｌ",
        "𠮷",
        "🦩",
        "👩‍🔬",
        "🇨🇭",
        "€",
        "™",
        "\ue000",
    ],
]
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
LLAMA3_SPLIT = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
O200K_SPLIT = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + BLANKS
)
DEEPSEEK_SPLITS = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS,
]
SPECIALS = ["<unk>", "<s>", "</s>"]
VOCABULARY_SIZE = 2500


def mixed_text(seed: int, piece_count: int, extra: list[str]) -> str:
    """Prose, cut anywhere, between awkward fragments and the `extra` ones."""
    chance = random.Random(seed)
    pieces = []
    for _ in range(piece_count):
        start = chance.randrange(len(PROSE))
        prose = PROSE[start : start + chance.randrange(60)]
        pieces.append(
            chance.choice([prose, prose, *chance.sample(FRAGMENTS, 4), chance.choice([*extra, " "])])
        )
    return "".join(pieces)


@cache
def training_lines() -> list[str]:
    """They leave some characters unseen."""
    return mixed_text(0, 8000, []).replace("🦩", "").replace("鬱", "").replace("𠮷", "").splitlines(True)


@cache
def hub_folder(name: str) -> Path:
    """Asks for each file by name, since some mirrors cannot list a commit's."""
    for file in ("tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "config.json"):
        with suppress(EntryNotFoundError):
            hf_hub_download(name, file)
    return Path(hf_hub_download(name, "tokenizer.json")).parent


def with_bos(tokenizer: Tokenizer) -> Tokenizer:
    template = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def byte_level(splits: list[str], normalizer: norm.Normalizer | None, whole_words: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole_words))
    tokenizer.normalizer = normalizer
    steps = [pre.Split(Regex(split), "isolated") for split in splits]
    tokenizer.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(not splits, use_regex=not splits)])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE, special_tokens=SPECIALS, initial_alphabet=pre.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(training_lines(), trainer)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<think>\n")])
    if whole_words:  # only a look-up of the whole word finds the tokens that lose their merge
        description = json.loads(tokenizer.to_str())
        del description["model"]["merges"][-400:]
        tokenizer = Tokenizer.from_str(json.dumps(description))
    return with_bos(tokenizer)


@cache
def sentencepiece_model(split_words: bool) -> str:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre.Metaspace(split=split_words)
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY_SIZE, special_tokens=SPECIALS + byte_tokens)
    tokenizer.train_from_iterator(training_lines(), trainer)
    description = json.loads(tokenizer.to_str())
    del description["added_tokens"][len(SPECIALS) :]
    return json.dumps(description)


def sentencepiece(family: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(sentencepiece_model(family != "gemma"))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if family == "gemma":
        tokenizer.normalizer = norm.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n", "\n\n", "▁▁"]])
    elif family == "mistral":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
        tokenizer.pre_tokenizer = None
        tokenizer.add_special_tokens(
            [AddedToken("<|end|>", rstrip=True, normalized=False), AddedToken("<|old|>", normalized=True)]
        )
    tokenizer.decoder = decoders.Sequence(steps if family == "gemma" else [*steps, decoders.Strip(" ", 1)])
    return with_bos(tokenizer)


def suffixed_bpe() -> Tokenizer:
    affixes: dict[str, Any] = {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "@@"}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", **affixes))
    tokenizer.normalizer = norm.Sequence(
        [norm.Nmt(), norm.NFKD(), norm.StripAccents(), norm.Replace(Regex(r"\s+"), " "), norm.Lowercase()]
    )
    tokenizer.pre_tokenizer = pre.Sequence([pre.Whitespace(), pre.Digits()])
    tokenizer.decoder = decoders.BPEDecoder()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY_SIZE, special_tokens=SPECIALS, **affixes)
    tokenizer.train_from_iterator(training_lines(), trainer)
    tokenizer.add_tokens([AddedToken("The", single_word=True), AddedToken("<Pad>", lstrip=True)])
    return tokenizer


def word_level() -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.normalizer = norm.Sequence([norm.NFKC(), norm.Strip()])
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex(r"\S+"), "removed", invert=True),
            pre.Punctuation("contiguous"),
            pre.Split("e", "merged_with_previous"),
            pre.Split("t", "merged_with_next"),
            pre.CharDelimiterSplit("o"),
        ]
    )
    tokenizer.train_from_iterator(training_lines(), trainers.WordLevelTrainer(special_tokens=SPECIALS))
    return tokenizer


TRAINED: dict[str, Callable[[], Tokenizer]] = {
    "llama3": lambda: byte_level([LLAMA3_SPLIT], None, whole_words=True),
    "qwen": lambda: byte_level([LLAMA3_SPLIT.replace("{1,3}", "")], norm.NFC()),
    "gpt-oss": lambda: byte_level([O200K_SPLIT], None),
    "deepseek": lambda: byte_level(DEEPSEEK_SPLITS, norm.Sequence([])),
    "prefix-space": lambda: byte_level([], None),
    "phi3": lambda: sentencepiece("phi3"),
    "mistral": lambda: sentencepiece("mistral"),
    "gemma": lambda: sentencepiece("gemma"),
    "suffixed": suffixed_bpe,
    "word-level": word_level,
}
