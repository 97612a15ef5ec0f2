"""`stoker perplexity` against transformers."""

import json

import pytest
import torch
from checkpoints import write_checkpoint
from loading import run
from parity import DEVICE, ON_GPU, device_flags, load_reference
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEXT = " ".join(f"{number} squared is {number * number}." for number in range(60))


def write_model(folder, opens):
    """Its tokens are bytes, and with `opens` each text starts with token 1."""
    write_checkpoint(folder, "llama")
    symbols = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.add_special_tokens(symbols[:3])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if opens:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.mark.parametrize(("opens", "window"), [(False, 24), (True, None)])
def test_the_later_half_of_each_window_is_scored(opens, window, tmp_path):
    tokens = torch.tensor(write_model(tmp_path, opens).encode(TEXT, add_special_tokens=False).ids)
    (tmp_path / "text").write_text(TEXT)
    flags = ("--window", window) if window else ()
    result = run("perplexity", tmp_path, tmp_path / "text", "--json", *device_flags(), *flags)
    assert result.returncode == 0, result.stderr

    length = window or 256  # the model's context
    windows = tokens[: len(tokens) // length * length].reshape(-1, length).to(DEVICE)
    if opens:
        windows[:, 0] = 1
    logprobs = load_reference(tmp_path)(windows).logits.detach().log_softmax(-1)
    losses = -logprobs[:, :-1].gather(2, windows[:, 1:, None])[:, length // 2 :].flatten()
    perplexity = losses.mean().exp().item()
    assert json.loads(result.stdout) == pytest.approx(
        {
            "perplexity": perplexity,
            "standard_error": perplexity * losses.std().item() / len(losses) ** 0.5,
            "scored_tokens": len(losses),
            "windows": len(windows),
            "window": length,
        },
        rel=0.02 if ON_GPU else 1e-4,
    )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (b"", (), "the text has 0 tokens"),
        (b"abc", (), "the text has 3 tokens"),
        (b"caf\xe9 au lait", (), "UTF-8"),
        (TEXT.encode(), ("--window", 257), "more than the 256 tokens"),
    ],
    ids=["empty", "short", "latin-1", "wide window"],
)
def test_bad_input_is_explained(text, flags, message, tmp_path):
    write_model(tmp_path, False)
    (tmp_path / "text").write_bytes(text)
    result = run("perplexity", tmp_path, tmp_path / "text", *device_flags(), *flags)
    assert result.returncode == 1
    assert message in result.stderr
