"""A puppet for the console: its template picks the script that the user's last message names.

Any other message gets "colours", and a message with "anything" gets a script drawn at random."""

from pathlib import Path
from unittest.mock import patch

import puppet

MARKDOWN = """\
# Title
Some **bold** and `inline` text, and a [link](https://example.org).

1. first
2. second
   - nested

> quoted words

| name | size |
| --- | ---: |
| pear | 7 |

```python
def add(a, b):  # sum
    return a + b
```

```sh
echo done
```
"""
CONTROLS = b"safe \x1b]0;hacked\x07 \x1b[2J\xc2\x9b31m end"
CONTEXT = 1 << 17
SPOKEN = {
    "colours": [b"red", b" green", b" blue", puppet.END],
    "markdown": [*(MARKDOWN[at : at + 9].encode() for at in range(0, len(MARKDOWN), 9)), puppet.END],
    "thought": puppet.SCRIPTS["thought"],
    "controls": [CONTROLS, puppet.END],
    "endless": [b"tick ", b"tock\n\n", b"tick "],
    "numbers": [*(f"line {number:02}\n".encode() for number in range(60)), puppet.END],
}
CUES = [f"<{name}>".encode() for name in SPOKEN]
TEMPLATE = f"""\
{{%- for message in messages %}}<|im_start|>{{{{ message.role }}}}
{{% if message.reasoning_content %}}<think>{{{{ message.reasoning_content }}}}</think>{{% endif %}}
{{{{- message.content }}}}<|im_end|>
{{% endfor %}}
{{%- if add_generation_prompt %}}<|im_start|>assistant
{{% if enable_thinking is false %}}<think></think>{{% endif %}}
{{%- for name in {list(SPOKEN)} if name in messages[-1].content %}}<{{{{ name }}}}>
{{%- else %}}{{{{ "?" if "anything" in messages[-1].content else "<colours>" }}}}{{% endfor %}}
{{%- endif %}}"""


def write_reciter(folder: Path) -> Path:
    scripts = {name: [cue, *pieces] for cue, (name, pieces) in zip(CUES, SPOKEN.items(), strict=True)}
    pieces = [piece for script in scripts.values() for piece in script]
    added = puppet.ADDED + CUES
    plain = [piece for piece in pieces if piece not in puppet.SPECIAL + added]
    vocabulary = list(
        dict.fromkeys([*(bytes([byte]) for byte in range(256)), *plain, *puppet.SPECIAL, *added])
    )
    folder.mkdir(exist_ok=True)
    changes = {"SCRIPTS": scripts, "ADDED": added, "VOCABULARY": vocabulary, "TEMPLATE": TEMPLATE}
    with patch.multiple(puppet, WIDTH=384, CONTEXT=CONTEXT, **changes):  # type: ignore[call-overload]
        return puppet.write_puppet(folder)
