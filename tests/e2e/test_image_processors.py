"""The tiles and prompt text of each vision family, against its processor in transformers."""

import json
from importlib import import_module
from types import SimpleNamespace

import kimi_reference
import numpy as np
import pytest
import transformers
from drivers import DriverError, open_driver
from pictures import data_url, noise, saved
from PIL import Image

SIZES = [(1, 1), (40, 3), (3000, 9), (9, 700), (64, 64), (97, 61), (70, 98), (200, 333), (451, 300)]
IDEFICS3 = {"model_type": "idefics3", "scale_factor": 2, "vision_config": {"image_size": 32, "patch_size": 4}}
GEMMA3 = {"model_type": "gemma3", "mm_tokens_per_image": 4, "vision_config": {"image_size": 56}}
BLIP2 = {"model_type": "blip-2", "num_query_tokens": 5, "vision_config": {"image_size": 56}}
KIMI_VL = {"model_type": "kimi_vl"}
QWEN2_VL = {"model_type": "qwen2_vl"}
TINTED = {"image_mean": [0.1, 0.5, 0.7], "image_std": [0.2, 0.3, 0.9], "resample": 3}


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    out = tmp_path_factory.mktemp("tiles") / "out"
    with open_driver("prepare_image") as driver:

        def run(picture, config, folder=None):
            url = data_url(saved(picture, compress_level=1))
            answer = driver(url=url, config=config, folder=folder and str(folder), out=str(out))
            ends = np.cumsum([width * height * 3 for width, height, _ in answer["tiles"]])
            parts = zip(np.split(np.fromfile(out, np.float32), ends[:-1]), answer["tiles"], strict=True)
            tiles = [
                values.reshape(height, width, 3).transpose(2, 0, 1) for values, (width, height, _) in parts
            ]
            assert answer["text"].count(answer["token"]) == sum(tile[2] for tile in answer["tiles"])
            return tiles, answer["text"]

        yield run


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Idefics3", {"size": {"longest_edge": 128}}),
        ("Idefics3", {"size": {"longest_edge": 32}}),
        ("Idefics3", {"size": {"longest_edge": 128}, "do_image_splitting": False}),
        ("SmolVLM", {"size": {"longest_edge": 75}, **TINTED}),
    ],
)
def test_idefics3(prepare, tmp_path, family, options):
    # By its module, since the package asks for torchvision, which these classes do not use.
    module = import_module(f"transformers.models.{family.lower()}.image_processing_pil_{family.lower()}")
    reference = getattr(module, f"{family}ImageProcessorPil")(max_image_size={"longest_edge": 32}, **options)
    reference.save_pretrained(tmp_path)
    words = SimpleNamespace(
        fake_image_token="<fake_token_around_image>",
        image_token="<image>",
        global_image_tag="<global-img>",
        image_seq_len=16,
    )
    for size in SIZES:
        expected = reference([[noise(*size)]], return_row_col_info=True)
        tiles, text = prepare(noise(*size), IDEFICS3 | {"model_type": family.lower()}, tmp_path)
        assert np.array_equal(tiles, expected["pixel_values"][0]), size
        assert text == transformers.Idefics3Processor.replace_image_token(words, expected, 0)


@pytest.mark.parametrize("scans", [False, True])
def test_gemma3(prepare, tmp_path, scans):
    reference = transformers.Gemma3ImageProcessorPil(size={"height": 56, "width": 56})
    reference.save_pretrained(tmp_path)
    options = {
        "do_pan_and_scan": scans,
        "pan_and_scan_min_crop_size": 8,
        "pan_and_scan_max_num_crops": 4,
        "pan_and_scan_min_ratio_to_activate": 1.45,
    }
    words = SimpleNamespace(
        full_image_sequence=f"\n\n<start_of_image>{'<image_soft_token>' * 4}<end_of_image>\n\n"
    )
    for size in SIZES:
        expected = reference([noise(*size)], **options)
        tiles, text = prepare(noise(*size), GEMMA3 | {"mm_processor_kwargs": options}, tmp_path)
        assert np.array_equal(tiles, expected["pixel_values"]), size
        assert text == transformers.Gemma3Processor.replace_image_token(words, expected, 0)


def test_blip2(prepare, tmp_path):
    reference = transformers.BlipImageProcessorPil(size={"height": 56, "width": 56})
    reference.save_pretrained(tmp_path)
    for size in SIZES:
        tiles, text = prepare(noise(*size), BLIP2, tmp_path)
        assert np.array_equal(tiles, reference([noise(*size)])["pixel_values"]), size
        assert text == "<image>" * 5


def test_kimi_vl(prepare, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(kimi_reference.processor_config(300))
    for size in SIZES:
        (tile,), text = prepare(noise(*size), KIMI_VL, tmp_path)
        assert np.array_equal(tile, kimi_reference.prepare(noise(*size), 300)), size
        assert text == "<|media_pad|>" * (tile[0].size // 28**2)
    with pytest.raises(DriverError, match="over 511 patches long"):
        prepare(noise(7141, 9), KIMI_VL)


def assert_equals_qwen(prepare, picture, config, folder, reference):
    expected = reference([picture])
    (tile,), text = prepare(picture, config, folder)
    assert np.array_equal(
        reference.patchify(tile, reference.patch_size, 2, 2)[0], expected["pixel_values"]
    ), picture.size
    assert [side // reference.patch_size for side in tile.shape[1:]] == list(
        expected["image_grid_thw"][0][1:]
    )
    assert text == "<|image_pad|>" * (len(expected["pixel_values"]) // 4)


@pytest.mark.parametrize("model_type", ["qwen2_vl", "qwen2_5_vl"])
def test_qwen2_vl(prepare, tmp_path, model_type):
    areas = {"shortest_edge": 3136, "longest_edge": 50000}
    reference = transformers.Qwen2VLImageProcessorPil(size=dict(areas))
    if model_type == "qwen2_vl":
        (tmp_path / "preprocessor_config.json").write_text('{"min_pixels": 3136, "max_pixels": 50000}')
    else:
        (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": {"size": areas}}))
    for size in set(SIZES) - {(3000, 9)}:
        assert_equals_qwen(prepare, noise(*size), {"model_type": model_type}, tmp_path, reference)
    with pytest.raises(DriverError, match="3000x9 is over 200 times"):
        prepare(noise(3000, 9), QWEN2_VL)


@pytest.mark.parametrize("model_type", ["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"])
def test_qwen3(prepare, tmp_path, model_type):
    areas = {"shortest_edge": 4096, "longest_edge": 50000}
    reference = transformers.Qwen2VLImageProcessorPil(size=areas, patch_size=16, **TINTED)
    reference.save_pretrained(tmp_path)
    for size in set(SIZES) - {(3000, 9)}:
        assert_equals_qwen(prepare, noise(*size), {"model_type": model_type}, tmp_path, reference)


def test_a_large_photo_is_brought_into_the_default_range(prepare):
    picture = noise(80, 60).resize((8000, 6000), Image.Resampling.NEAREST)
    assert_equals_qwen(prepare, picture, QWEN2_VL, None, transformers.Qwen2VLImageProcessorPil())


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ({"model_type": "llama"}, {}, "takes no images"),
        (IDEFICS3, {"resample": 0}, "resample must be"),
        (IDEFICS3, {"size": 512}, "size must be an object"),
        (IDEFICS3, {"max_image_size": {"longest_edge": 12}}, "whole number of tokens"),
        (GEMMA3, {"size": {"height": 64, "width": 64}}, "56 pixels square"),
        (GEMMA3, {"image_std": [1, 0, 1]}, "image_std must not be 0"),
        (GEMMA3, {"image_mean": [1, 2]}, "image_mean must be"),
        (BLIP2, {"size": 64}, "56 pixels square"),
        (KIMI_VL, {"pad_input": False}, "pad_input cannot"),
        (QWEN2_VL, {"patch_size": 16}, "patch_size must be 14"),
        (QWEN2_VL, {"max_pixel": 4000}, "max_pixel, which has no effect"),
        (QWEN2_VL, {"do_resize": False}, "do_resize"),
    ],
)
def test_settings_that_cannot_be_followed_are_named(prepare, config, settings, cause):
    with pytest.raises(DriverError, match=cause):
        prepare(noise(8, 8), config | {"mm_processor_kwargs": settings})
