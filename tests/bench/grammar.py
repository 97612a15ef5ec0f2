"""Times grammars: compiling each schema, then one mask and one step for each token of its valid instances.

Usage: run grammar SCHEMAS [MODEL_FOLDER END_TOKEN]

SCHEMAS holds NAME.json files and an instances.jsonl of {schema, valid, data}. Each instance starts from a new
matcher, so nothing is cached. Without a model, a vocabulary of 150,000 tokens is trained with Qwen's pipeline
on the installed Python packages' sources, and kept in build/bench-tokenizer.
"""

import json
import statistics
import sys
import sysconfig
from pathlib import Path

from drivers import ROOT, open_driver
from tokenizer_samples import LLAMA3_SPLIT
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

JSON_SCHEMA = 1
REPEATS = 3  # each figure is the least of so many runs
END_TOKEN = "<|im_end|>"


def trained_folder() -> Path:
    folder = ROOT / "build/bench-tokenizer"
    if not (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        split = pre_tokenizers.Split(Regex(LLAMA3_SPLIT.replace("{1,3}", "")), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [split, pre_tokenizers.ByteLevel(False, use_regex=False)]
        )
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=150_000, special_tokens=[END_TOKEN], initial_alphabet=alphabet
        )
        sources = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))[::3]
        tokenizer.train_from_iterator((path.read_text(errors="replace") for path in sources), trainer)
        folder.mkdir(parents=True, exist_ok=True)
        tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def summary(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100)
    figures = {"mean": statistics.mean(seconds), "median": cuts[49], "p99": cuts[98], "most": max(seconds)}
    return ", ".join(f"{name} {figure * 1e6:.0f} us" for name, figure in figures.items())


def main() -> None:
    schemas = Path(sys.argv[1])
    folder, end = sys.argv[2:] or (str(trained_folder()), END_TOKEN)
    compiles: list[float] = []
    masks: list[float] = []
    with open_driver("constrain", sanitized=False) as driver:
        print(f"indexing the vocabulary: {driver(load=folder, end=end)['seconds'] * 1e3:.0f} ms")
        for line in (schemas / "instances.jsonl").read_text().split("\n")[:-1]:
            instance = json.loads(line)
            if instance["valid"]:
                schema = json.loads((schemas / instance["schema"]).with_suffix(".json").read_text())
                compiles.append(
                    min(driver(kind=JSON_SCHEMA, value=schema)["seconds"] for _ in range(REPEATS))
                )
                answers = [
                    driver(text=json.dumps(instance["data"], ensure_ascii=False)) for _ in range(REPEATS)
                ]
                assert answers[0]["accepted"]
                masks += map(min, zip(*(answer["seconds"] for answer in answers), strict=True))
    print(f"{len(compiles)} compilations: {summary(compiles)}")
    print(f"{len(masks)} masks: {summary(masks)}")


if __name__ == "__main__":
    main()
