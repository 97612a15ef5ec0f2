"""The accuracy of a chat model as a classifier.

Each line of a file is {"text" or "image", "labels", "answer", "instruction"}, with an image's path
relative to the file. Usage: run labels MODEL FILE... [--instruct] [-- FLAG...]"""

import argparse
import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from serving import Server

CONCURRENT_REQUESTS = 4


def is_right(server: Server, folder: Path, instructs: bool, item: dict[str, Any]) -> bool:
    request = {"labels": item["labels"], "instruction": item["instruction"] if instructs else None}
    if "image" in item:
        url = f"data:image/jpeg;base64,{base64.b64encode((folder / item['image']).read_bytes()).decode()}"
        request["messages"] = [{"role": "user", "content": [{"type": "image_url", "image_url": url}]}]
    else:
        request["input"] = item["text"]
    return bool(server.post("/classify", request)["data"][0]["label"] == item["answer"])


def main() -> None:
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--instruct", action="store_true", help="send each item's instruction")
    options = parser.parse_args(sys.argv[1:end])
    with (
        Server(options.model, *sys.argv[end + 1 :]) as server,
        ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool,
    ):
        for file in options.files:
            items = [json.loads(line) for line in file.read_text().splitlines()]
            right = sum(pool.map(partial(is_right, server, file.parent, options.instruct), items))
            print(f"{file.stem}: {right} of {len(items)}, {right / len(items):.0%}", flush=True)


if __name__ == "__main__":
    main()
