"""Images classified and sentences embedded a second, by stoker and by transformers, in one run.

Both start from JPEG files and plain text. stoker is timed through its HTTP port. transformers gets its best
of a few batch sizes, sentences sorted by length, and a thread on each core to prepare the images. A model's
folder needs no weights: without them, both sides make random ones at the real shapes."""

import argparse
import base64
import io
import json
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from serving import Server

LABELS = ["cat", "dog", "car", "tree", "house", "boat"]
QUESTION = f"What is in this picture? Answer with one of: {', '.join(LABELS)}."
PICTURE_SIZE = (640, 480)
WORDS = (
    "the of and to in is that it for was on are as with they at time year work life hand part day way new "
    "good long old see make know take river market engine garden window history science morning weather"
)
RUNS = 3
CLIENTS = {"images": 64, "sentences": 8}
SENTENCES_A_REQUEST = 256
# For each device: the inputs of a run, and the batch sizes that transformers may choose from.
SIZES = {
    "cpu": {"tiled": (1, [1]), "whole": (8, [1, 4]), "sentences": (512, [32, 128])},
    "cuda": {"tiled": (32, [8]), "whole": (128, [32]), "sentences": (8192, [256, 1024])},
}
seeds = count()


def make_pictures(number: int) -> list[bytes]:
    """No two are alike, so nothing is found in a cache."""
    files = []
    for _ in range(number):
        patches = Image.frombytes("RGB", (16, 12), random.Random(next(seeds)).randbytes(16 * 12 * 3))
        files.append(io.BytesIO())
        patches.resize(PICTURE_SIZE, Image.Resampling.BILINEAR).save(files[-1], "JPEG", quality=90)
    return [file.getvalue() for file in files]


def make_sentences(number: int) -> list[str]:
    chance, words = random.Random(next(seeds)), WORDS.split()
    return [" ".join(chance.choices(words, k=chance.randint(6, 50))) for _ in range(number)]


def batches(items: Sequence[Any], size: int) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))


def rate(work: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    start = time.perf_counter()
    results = work(inputs)
    seconds = time.perf_counter() - start
    assert len(results) == len(inputs) and np.isfinite(np.asarray(results)).all()
    return len(inputs) / seconds


def compare(name: str, ours: Any, theirs: Any, make_inputs: Any, sizes: tuple[int, list[int]]) -> None:
    number, batch_sizes = sizes
    warming = make_inputs(number)
    ours(warming)
    theirs(warming[: 2 * max(batch_sizes)], max(batch_sizes))
    best = batch_sizes[0]
    if len(batch_sizes) > 1:
        best = max(batch_sizes, key=lambda size: rate(lambda inputs: theirs(inputs, size), warming))
    runs = [
        (rate(ours, inputs), rate(lambda inputs: theirs(inputs, best), inputs))
        for inputs in (make_inputs(number) for _ in range(RUNS))
    ]
    medians = [statistics.median(side) for side in zip(*runs, strict=True)]
    first, second = (
        f"{statistics.median(side):,.5g} ({min(side):,.5g} to {max(side):,.5g})"
        for side in zip(*runs, strict=True)
    )
    ratio = medians[0] / medians[1]
    print(
        f"{name}: stoker {first}, transformers {second} in batches of {best}; {ratio:.2f} times", flush=True
    )


class Contest:
    """One model, on both sides."""

    def __init__(self, source: str, model_class: Any, device: str, dtype: str) -> None:
        wanted = ["*.json", "*.txt", "*.jinja", "model.safetensors"]
        self.folder = Path(
            source if Path(source).is_dir() else snapshot_download(source, allow_patterns=wanted)
        )
        self.device, self.dtype = device, dtype
        self.has_weights = any(self.folder.glob("*.safetensors"))
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        if self.has_weights:
            self.model = model_class.from_pretrained(self.folder)
        else:
            with torch.device(device):
                self.model = model_class.from_config(transformers.AutoConfig.from_pretrained(self.folder))
        self.model.to(device, getattr(torch, dtype)).eval()
        print(f"{source}, {dtype}, {'published' if self.has_weights else 'random'} weights", flush=True)

    def serve(self, *flags: str) -> Server:
        weights = ["--load-format", "auto" if self.has_weights else "dummy"]
        return Server(self.folder, "--device", self.device, "--dtype", self.dtype, *weights, *flags)


def in_parallel(function: Callable[[Any], Any], items: Any, thread_count: int | None) -> Iterator[Any]:
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items)


def bench_sentences(contest: Contest) -> None:
    def theirs(sentences: list[str], batch_size: int) -> Any:
        order = np.argsort([len(sentence) for sentence in sentences])
        rows = []
        for batch in batches([sentences[index] for index in order], batch_size):
            inputs = contest.tokenizer(batch, padding=True, return_tensors="pt").to(contest.device)
            states = contest.model(**inputs).last_hidden_state.float() * inputs["attention_mask"][..., None]
            rows.append(torch.nn.functional.normalize(states.sum(1)))
        return torch.cat(rows).cpu().numpy()[np.argsort(order)]

    def embed(batch: list[str]) -> Any:
        data = server.post("/v1/embeddings", input=batch, encoding_format="base64")["data"]
        return [np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data]

    def ours(sentences: list[str]) -> Any:
        parts = in_parallel(embed, batches(sentences, SENTENCES_A_REQUEST), CLIENTS["sentences"])
        return [row for part in parts for row in part]

    with contest.serve() as server:
        compare("  sentences a second", ours, theirs, make_sentences, SIZES[contest.device]["sentences"])
        if contest.has_weights:
            sample = make_sentences(32)
            print(f"  least cosine between the two: {(ours(sample) * theirs(sample, 32)).sum(1).min():.5f}")


def load_processor(contest: Contest, options: dict[str, Any]) -> Any:
    """The faster of the two image processors needs torchvision."""
    kind, suffix = ("", "") if find_spec("torchvision") else ("_pil", "Pil")
    module = import_module(f"transformers.models.idefics3.image_processing{kind}_idefics3")
    images = getattr(module, f"Idefics3ImageProcessor{suffix}").from_pretrained(contest.folder, **options)
    processor = object.__new__(transformers.Idefics3Processor)
    processor.check_argument_for_proper_class = lambda *_: None  # which would ask for torchvision
    length = json.loads((contest.folder / "processor_config.json").read_text())["image_seq_len"]
    processor.__init__(images, contest.tokenizer, image_seq_len=length)
    return processor


def bench_images(contest: Contest, name: str, options: dict[str, Any]) -> None:
    processor = load_processor(contest, options)
    prompt = f"<|im_start|>User:<image>{QUESTION}<end_of_utterance>\nAssistant:"
    label_ids = [contest.tokenizer.encode(f" {label}", add_special_tokens=False)[0] for label in LABELS]

    def prepare(file: bytes) -> Any:
        return processor.image_processor([[Image.open(io.BytesIO(file))]], return_tensors="pt")[
            "pixel_values"
        ]

    # Pictures of one size all have the same tokens.
    sample = Image.open(io.BytesIO(make_pictures(1)[0]))
    tokens = processor(text=prompt, images=[sample], return_tensors="pt")["input_ids"].to(contest.device)

    def theirs(files: list[bytes], batch_size: int) -> Any:
        rows = []
        prepared = in_parallel(prepare, files, os.cpu_count())
        for batch in batches(files, batch_size):
            pixels = torch.cat([next(prepared).to(contest.device, contest.model.dtype) for _ in batch])
            logits = contest.model(
                input_ids=tokens.expand(len(batch), -1),
                pixel_values=pixels,
                logits_to_keep=1,
                use_cache=False,
            ).logits
            rows.append(logits[:, -1, label_ids].float().softmax(-1))
        return torch.cat(rows).cpu().numpy()

    def classify(file: bytes) -> Any:
        url = f"data:image/jpeg;base64,{base64.b64encode(file).decode()}"
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        return server.post("/classify", messages=messages, labels=LABELS)["data"][0]["probs"]

    def ours(files: list[bytes]) -> Any:
        return list(in_parallel(classify, files, CLIENTS["images"]))

    with contest.serve("--mm-processor-kwargs", json.dumps(options)) as server:
        tiles = prepare(make_pictures(1)[0]).shape[1]
        title = f"  images a second, of {tiles} tile{'s' * (tiles > 1)}"
        compare(title, ours, theirs, make_pictures, SIZES[contest.device][name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=SIZES)
    parser.add_argument(
        "vision", nargs="?", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="an Idefics3"
    )
    parser.add_argument(
        "embedder", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="by the mean"
    )
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--only", choices=["sentences", "whole", "tiled"])
    chosen = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    if chosen.only in (None, "sentences"):
        bench_sentences(Contest(chosen.embedder, transformers.AutoModel, chosen.device, chosen.dtype))
    if chosen.only == "sentences":
        return
    contest = Contest(chosen.vision, transformers.AutoModelForImageTextToText, chosen.device, chosen.dtype)
    one_tile = {"size": {"longest_edge": contest.model.config.vision_config.image_size}}
    for name, options in {"whole": one_tile, "tiled": {}}.items():
        if chosen.only in (None, name):
            bench_images(contest, name, options)


if __name__ == "__main__":
    main()
