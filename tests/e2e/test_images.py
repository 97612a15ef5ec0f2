"""Decoding and resizing images, against Pillow."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from drivers import CORPUS, NO_CORPUS, DriverError, open_driver
from pictures import noise, saved
from PIL import Image, ImageOps

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]
FORMATS = ["PNG", "JPEG", "WEBP"]
ORIENTATION_TAG = 0x112


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    with open_driver("picture") as driver:

        def run(data, **options):
            (folder / "in").write_bytes(data)
            width, height = driver(path=str(folder / "in"), out=str(folder / "out"), **options)["size"]
            return np.fromfile(folder / "out", np.uint8).reshape(height, width, 3)

        yield run


def reference(data):
    """Upright and on white. Pillow clips 16-bit grey, and does not scale a transparent colour to 8 bits."""
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if picture.mode == "I;16":
        levels = np.asarray(picture)
        alpha = np.where(levels == picture.info.get("transparency", -1), 0, 255)
        picture = Image.fromarray(np.dstack([levels >> 8, alpha]).astype(np.uint8))
    elif picture.mode == "L" and "transparency" in picture.info and data[24] < 8:
        picture.info["transparency"] *= 255 // (2 ** data[24] - 1)
    elif picture.mode == "RGB" and "transparency" in picture.info and data[24] == 16:
        picture.info["transparency"] = tuple(level >> 8 for level in picture.info["transparency"])
    white = Image.new("RGBA", picture.size, "white")
    return np.asarray(Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB"))


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_published_files_equal_pillow(decode):
    paths = [path for path in (CORPUS / "images").rglob("*") if path.suffix in (".png", ".jpg", ".webp")]
    assert len(paths) > 180
    wrong = [
        path.name
        for path in paths
        if not np.array_equal(decode(path.read_bytes()), reference(path.read_bytes()))
    ]
    assert not wrong


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("PNG", "LA"), ("PNG", "L"), ("JPEG", "L"), ("JPEG", "CMYK"), ("WEBP", "RGBA")],
)
def test_every_kind_of_pixel_becomes_opaque_colour(decode, kind, mode):
    data = saved(noise(131, 70, mode), kind)
    assert np.array_equal(decode(data), reference(data))


@pytest.mark.parametrize("kind", FORMATS)
def test_every_orientation_comes_out_upright(decode, kind):
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION_TAG] = orientation
        data = saved(noise(70, 67), kind, exif=exif)
        assert np.array_equal(decode(data), reference(data)), orientation


def test_an_animation_gives_its_first_frame(decode):
    first = noise(9, 5)
    data = saved(first, "WEBP", save_all=True, append_images=[ImageOps.invert(first)], lossless=True)
    assert np.array_equal(decode(data), np.asarray(first))


@pytest.mark.parametrize("filter_index", range(len(FILTERS)))
def test_resizing_equals_pillow(decode, filter_index):
    sizes = [(1, 1), (40, 3), (3000, 9), (5, 900), (97, 61), (97, 200), (224, 224), (448, 61)]
    for source_size in sizes:
        picture = noise(*source_size)
        data = saved(picture, "PNG")
        for size in sizes:
            expected = np.asarray(picture.resize(size, FILTERS[filter_index]))
            assert np.array_equal(decode(data, size=size, filter=filter_index), expected), (source_size, size)
    with pytest.raises(DriverError, match="no pixels"):
        decode(data, size=(0, 4))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_file_is_refused_and_a_damaged_one_does_no_harm(decode, kind):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    data = saved(noise(24, 24), kind, exif=exif)
    for length in range(0, len(data) - 2, 7):
        with pytest.raises(DriverError, match=f"(?i){kind}"):
            decode(data[:length])
    chance = random.Random(0)
    refused_count = 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[chance.randrange(min(len(data), chance.choice([60, 10**6])))] ^= 1 << chance.randrange(8)
        try:
            decode(damaged)
        except DriverError:
            refused_count += 1
    assert refused_count > 0


def test_the_pixel_limit_is_read_from_the_header(decode):
    png = bytearray(saved(noise(8, 8), "PNG"))
    png[16:24] = struct.pack(">II", 20000, 20000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(saved(noise(8, 8), "JPEG"))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 20000, 20000)
    webp = bytearray(saved(noise(8, 8), "WEBP"))
    webp[26:30] = struct.pack("<HH", 16000, 16000)
    for data in (png, jpeg, webp):
        with pytest.raises(DriverError, match="000x.*000 is over the limit"):
            decode(data)


def test_another_format_is_named(decode):
    with pytest.raises(DriverError, match="GIF; convert it"):
        decode(saved(noise(2, 2), "GIF"))
