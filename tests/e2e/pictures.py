"""Makes small pictures, and the forms in which requests carry them."""

import base64
import io
import random
from typing import Any

from PIL import Image


def noise(width: int, height: int, mode: str = "RGB") -> Any:
    return Image.frombytes(mode, (width, height), random.Random(width).randbytes(width * height * len(mode)))


def saved(picture: Any, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def square(colour: str, side: int = 32) -> bytes:
    return saved(Image.new("RGB", (side, side), colour))


def data_url(data: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def image_part(data: bytes) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(data)}}
