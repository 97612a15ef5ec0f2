"""Times loading a tokenizer and encoding prose on one thread, beside Hugging Face's tokenizers.

Usage: run tokenizer MODEL_FOLDER...
"""

import sys
import time
from pathlib import Path

from drivers import open_driver
from tokenizer_samples import PROSE
from tokenizers import Tokenizer

REPEATS = 5


def main() -> None:
    megabytes = len(PROSE.encode()) / 1e6
    print(f"{megabytes:.2f} MB of prose, processor time, best of {REPEATS}")
    with open_driver("tokenize", sanitized=False) as driver:
        for folder in sys.argv[1:]:
            load_s = min(driver(load=folder)["seconds"] for _ in range(REPEATS))
            reference = Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))
            reference.no_truncation()
            ours_s = theirs_s = float("inf")
            for _ in range(REPEATS):
                answer = driver(text=PROSE)
                ours_s = min(ours_s, answer["seconds"])
                start = time.process_time()
                (encoding,) = reference.encode_batch_fast([PROSE], add_special_tokens=False)
                theirs_s = min(theirs_s, time.process_time() - start)
                assert answer["ids"] == encoding.ids
            print(
                f"{folder}: {reference.get_vocab_size()} tokens load in {load_s * 1e3:.0f} ms; "
                f"{megabytes / ours_s:.1f} MB/s against {megabytes / theirs_s:.1f}, {theirs_s / ours_s:.1f}x"
            )


if __name__ == "__main__":
    main()
