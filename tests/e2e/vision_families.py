"""Tiny vision-language checkpoints with every parameter random, and their prompts by transformers."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import kimi_reference
import torch
import transformers
from checkpoints import SMALL, byte_tokenizer
from expert_families import write_experts
from hybrid_families import HYBRIDS, randomize_hybrid
from parity import ON_GPU
from pictures import image_part, saved
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

TEMPLATE = """\
{% for message in messages %}{{ message.role[0] }}:{% for part in message.content %}\
{{ 'PLACEHOLDER' if part.type == 'image' else part.text }}{% endfor %};{% endfor %}\
{% if add_generation_prompt %}a:{% endif %}"""
TOWER = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 100}
FIRST_SPECIAL = 256  # the image token

# A message's parts are texts and pictures.
Conversation = list[list[Any]]


def image_processor(module: str, name: str, **options: Any) -> Any:
    """By its module, since the package asks for torchvision, which these classes do not use."""
    found = import_module(f"transformers.models.{module}.image_processing_pil_{module}")
    return getattr(found, f"{name}ImageProcessorPil")(**options)


@dataclass
class VisionFamily:
    model_type: str
    settings: dict[str, Any]
    processor: Any
    expander: Any  # transformers' class that writes an image's tokens
    words: dict[str, Any]  # what that class reads of itself
    special: list[str]
    placeholder: str
    marker: str = "{}"  # what the chat template writes around the placeholder
    type_ids: str | None = None  # the input that tells the model which tokens are an image's
    options: dict[str, Any] = field(default_factory=dict)
    kind: Any = AutoModelForImageTextToText  # what loads the reference

    def write(self, folder: Path, **saving: Any) -> Path:
        model = AutoModelForImageTextToText.from_config(
            AutoConfig.for_model(self.model_type, **self.settings)
        )
        randomize_hybrid(model)
        model.save_pretrained(folder, **saving)
        self.processor.save_pretrained(folder)
        byte_tokenizer(*self.special).save(str(folder / "tokenizer.json"))
        return self.write_template(folder)

    def write_template(self, folder: Path) -> Path:
        template = TEMPLATE.replace("PLACEHOLDER", self.marker.format(self.placeholder))
        (folder / "chat_template.jinja").write_text(template)
        return folder

    def prompt(self, conversation: Conversation) -> tuple[list[int], dict[str, Any]]:
        """Its tokens, and its images as the model takes them."""
        pictures = [part for message in conversation for part in message if not isinstance(part, str)]
        inputs = self.processor([pictures], return_tensors="pt", **self.options) if pictures else {}
        words = SimpleNamespace(image_processor=self.processor, **self.words)
        images = (self.expander.replace_image_token(words, inputs, i) for i in range(len(pictures)))
        kept = {name: inputs[name] for name in ("pixel_values", "image_grid_thw") if name in inputs}
        return self.tokens(conversation, images), kept

    def tokens(self, conversation: Conversation, images: Iterator[str]) -> list[int]:
        text = ""
        for turn, message in enumerate(conversation):
            parts = (part if isinstance(part, str) else self.marker.format(next(images)) for part in message)
            text += f"{'ua'[turn % 2]}:{''.join(parts)};"
        return list(byte_tokenizer(*self.special).encode(text + "a:").ids)

    def inputs(self, tokens: list[int], images: dict[str, Any]) -> dict[str, Any]:
        types = (torch.tensor([tokens]) == FIRST_SPECIAL).long()
        return images | ({self.type_ids: types} if self.type_ids and images else {})


class Blip2Reference(transformers.Blip2ForConditionalGeneration):  # type: ignore[misc]
    def forward(self, input_ids: torch.Tensor, pixel_values: torch.Tensor | None = None) -> Any:
        """Its own needs an image."""
        if pixel_values is None:
            return self.language_model(input_ids)
        return super().forward(pixel_values, input_ids)


class Blip2Family(VisionFamily):
    """It has no chat template, so the fallback serves."""

    def write(self, folder: Path, **saving: Any) -> Path:
        (super().write(folder, **saving) / "chat_template.jinja").unlink()
        (folder / "tokenizer_config.json").write_text('{"bos_token": "</s>"}')
        return folder

    def prompt(self, conversation: Conversation) -> tuple[list[int], dict[str, Any]]:
        pictures: list[Any] = []
        text = ""
        for turn, message in enumerate(conversation):
            shown = [part for part in message if not isinstance(part, str)]
            pictures += shown
            text += "<image>" * self.settings["num_query_tokens"] * len(shown) + (" " if turn else "</s>")
            words = " ".join(part for part in message if isinstance(part, str))
            text += f"{('Question', 'Answer')[turn % 2]}: {words}"
        images = dict(self.processor(pictures, return_tensors="pt")) if pictures else {}
        return byte_tokenizer(*self.special).encode(text + " Answer:").ids, images


class KimiFamily(VisionFamily):
    """Its tiktoken file gives each byte the id that byte_tokenizer does."""

    PATCH_LIMIT = 80

    def write(self, folder: Path, **saving: Any) -> Path:
        write_experts(folder, "deepseek_v3", **self.settings["text_config"])
        text = json.loads((folder / "config.json").read_text())
        del text["architectures"], text["model_type"]
        config = self.settings | {"model_type": "kimi_vl", "text_config": text}
        (folder / "config.json").write_text(json.dumps(config))
        path = folder / "model.safetensors"
        tensors = {f"language_model.{name}": tensor for name, tensor in load_file(path).items()}
        for name, shape in kimi_reference.tower_shapes(
            self.settings["vision_config"], text["hidden_size"]
        ).items():
            spread = (
                0.2 if len(shape) == 1 else 1 if "pos_emb" in name else torch.Size(shape[1:]).numel() ** -0.5
            )
            mean = len(shape) == 1 and name.endswith("weight")
            tensors[name] = (mean + spread * torch.randn(shape)).half().bfloat16().float()
        save_file(tensors, path)
        order = [*range(33, 127), *range(161, 173), *range(174, 256), *range(33), *range(127, 161), 173]
        kimi_reference.write_tiktoken(folder, [bytes([byte]) for byte in order], self.special)
        (folder / "preprocessor_config.json").write_text(kimi_reference.processor_config(self.PATCH_LIMIT))
        return self.write_template(folder)

    def prompt(self, conversation: Conversation) -> tuple[list[int], dict[str, Any]]:
        pictures = [part for message in conversation for part in message if not isinstance(part, str)]
        tiles = [kimi_reference.prepare(picture, self.PATCH_LIMIT) for picture in pictures]
        token_pixels = (kimi_reference.PATCH * kimi_reference.MERGE) ** 2
        images = (self.placeholder * (tile[0].numel() // token_pixels) for tile in tiles)
        return self.tokens(conversation, images), {f"image_{i}": tile for i, tile in enumerate(tiles)}


def messages(conversation: Conversation) -> list[dict[str, Any]]:
    def part(item: Any) -> dict[str, Any]:
        return {"type": "text", "text": item} if isinstance(item, str) else image_part(saved(item))

    roles = ("user", "assistant")
    return [
        {"role": roles[turn % 2], "content": list(map(part, parts))}
        for turn, parts in enumerate(conversation)
    ]


def idefics3(name: str, text: dict[str, Any]) -> VisionFamily:
    places = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tower = TOWER | {"hidden_size": 128, "image_size": 48, "patch_size": 6}
    return VisionFamily(
        name.lower(),
        {
            "text_config": SMALL | text,
            "vision_config": tower,
            "image_token_id": FIRST_SPECIAL,
            "pad_token_id": 0,
        },
        image_processor(name.lower(), name, size={"longest_edge": 96}, max_image_size={"longest_edge": 48}),
        transformers.Idefics3Processor,
        {
            "fake_image_token": "<fake_token_around_image>",
            "image_token": "<image>",
            "global_image_tag": "<global-img>",
            "image_seq_len": 16,
        },
        ["<image>", "<fake_token_around_image>", "<global-img>", *places],
        "<image>",
        options={"return_row_col_info": True},
    )


def gemma3() -> VisionFamily:
    """The window is shorter than an image, so that it cuts among the tokens that see each other."""
    layers = ["sliding_attention", "full_attention", "sliding_attention"]
    text = SMALL | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 11, "layer_types": layers}
    tower = TOWER | {"hidden_size": 144, "image_size": 112, "patch_size": 14}
    return VisionFamily(
        "gemma3",
        {
            "text_config": text,
            "vision_config": tower,
            "mm_tokens_per_image": 16,
            "image_token_index": FIRST_SPECIAL,
        },
        image_processor("gemma3", "Gemma3", size={"height": 112, "width": 112}),
        transformers.Gemma3Processor,
        {"full_image_sequence": f"\n\n<start_of_image>{'<image_soft_token>' * 16}<end_of_image>\n\n"},
        ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        "<start_of_image>",
        type_ids="token_type_ids",
    )


def qwen(model_type: str, tower: dict[str, Any]) -> VisionFamily:
    rope = {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [2, 3, 3]}
    return VisionFamily(
        model_type,
        {
            "text_config": SMALL | {"rope_parameters": rope},
            "vision_config": tower | {"num_heads": 2},
            "image_token_id": FIRST_SPECIAL,
        },
        image_processor("qwen2_vl", "Qwen2VL", size={"shortest_edge": 3136, "longest_edge": 40000}),
        transformers.Qwen2VLProcessor,
        {"image_token": "<|image_pad|>"},
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
        "<|image_pad|>",
        marker="<|vision_start|>{}<|vision_end|>",
        type_ids="mm_token_type_ids",
    )


def qwen3(model_type: str, text: dict[str, Any], **tower: Any) -> VisionFamily:
    """The table of positions has more rows than some images have patches, and fewer than others."""
    family = qwen(model_type, tower | {"depth": 3, "hidden_size": 80, "intermediate_size": 100})
    family.settings["vision_config"] |= {"out_hidden_size": 96, "num_position_embeddings": 49}
    rope = {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [3, 3, 2]}
    family.settings["text_config"] = text | {"rope_parameters": rope}
    areas = {"shortest_edge": 4096, "longest_edge": 40000}
    family.processor = image_processor("qwen2_vl", "Qwen2VL", size=areas, patch_size=16)
    return family


def blip2() -> VisionFamily:
    qformer = TOWER | {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 3}
    return Blip2Family(
        "blip-2",
        {
            "text_config": SMALL | {"model_type": "opt", "ffn_dim": 144},
            "vision_config": TOWER | {"hidden_size": 176, "image_size": 70, "patch_size": 14},
            "qformer_config": qformer,
            "num_query_tokens": 11,
            "image_token_index": FIRST_SPECIAL,
        },
        image_processor("blip", "Blip", size={"height": 70, "width": 70}),
        None,
        {},
        ["<image>", "</s>"],
        "<image>",
        kind=Blip2Reference,
    )


def kimi_vl() -> VisionFamily:
    """The language model has the published one's single group of experts, and no query latent."""
    text = EXPERTS | {
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "q_lora_rank": None,
        "n_shared_experts": 2,
        "intermediate_size": 144,
    }
    tower = TOWER | {"hidden_size": 144, "init_pos_emb_height": 7, "init_pos_emb_width": 7}
    return KimiFamily(
        "kimi_vl",
        {"text_config": text, "vision_config": tower, "media_placeholder_token_id": FIRST_SPECIAL},
        None,
        None,
        {},
        ["<|media_pad|>", "<|media_start|>", "<|media_end|>"],
        "<|media_pad|>",
        marker="<|media_start|>{}<|media_end|>",
        kind=kimi_reference.KimiVL,
    )


def llava(tower_type: str, strategy: str, processor: Any, **settings: Any) -> VisionFamily:
    tower = TOWER | {"model_type": tower_type, "hidden_size": 64, "image_size": 70, "patch_size": 14}
    common = {"text_config": dict(SMALL), "vision_config": tower, "image_token_index": FIRST_SPECIAL}
    return VisionFamily(
        "llava",
        common | {"vision_feature_select_strategy": strategy} | settings,
        processor,
        transformers.LlavaProcessor,
        {
            "image_token": "<image>",
            "patch_size": 14,
            "vision_feature_select_strategy": strategy,
            "num_additional_image_tokens": int(tower_type == "clip_vision_model"),
        },
        ["<image>"],
        "<image>",
    )


CROP = {"crop_size": {"height": 70, "width": 70}}
# In 16 bits a rounding may change a token's experts, so there every token takes them all.
EXPERTS = {"num_experts_per_tok": 4 if ON_GPU else 2, "moe_intermediate_size": 32}
QWEN3 = SMALL | {"head_dim": 32, "intermediate_size": 144}
FAMILIES: dict[str, Callable[[], VisionFamily]] = {
    "idefics3": lambda: idefics3("Idefics3", {}),
    "smolvlm": lambda: idefics3("SmolVLM", {"model_type": "qwen3", "head_dim": 32}),
    "gemma3": gemma3,
    "qwen2_vl": lambda: qwen("qwen2_vl", {"depth": 2, "embed_dim": 160, "hidden_size": 96, "mlp_ratio": 2}),
    "qwen2_5_vl": lambda: qwen(
        "qwen2_5_vl",
        {
            "depth": 3,
            "hidden_size": 160,
            "out_hidden_size": 96,
            "intermediate_size": 108,
            "window_size": 84,
            "fullatt_block_indexes": [1],
        },
    ),
    "qwen3_vl": lambda: qwen3("qwen3_vl", QWEN3, deepstack_visual_indexes=[0, 2]),
    "qwen3_vl_moe": lambda: qwen3(
        "qwen3_vl_moe",
        QWEN3 | EXPERTS | {"num_experts": 4, "num_hidden_layers": 4, "mlp_only_layers": [1]},
        deepstack_visual_indexes=[0, 1],
    ),
    "qwen3_5": lambda: qwen3("qwen3_5", HYBRIDS["qwen3_5_text"]),
    "qwen3_5_moe": lambda: qwen3("qwen3_5_moe", HYBRIDS["qwen3_5_moe_text"] | EXPERTS | {"num_experts": 4}),
    "blip-2": blip2,
    "kimi_vl": kimi_vl,
    "llava": lambda: llava(
        "clip_vision_model", "default", image_processor("clip", "CLIP", size={"shortest_edge": 75}, **CROP)
    ),
    "llava with its class token, padded": lambda: llava(
        "clip_vision_model",
        "full",
        image_processor("llava", "Llava", size={"shortest_edge": 70}, do_pad=True, **CROP),
        multimodal_projector_bias=False,
    ),
    "llava with siglip": lambda: llava(
        "siglip_vision_model",
        "full",
        image_processor("siglip", "Siglip", size={"height": 70, "width": 70}),
        vision_feature_layer=-1,
        text_config=SMALL | {"model_type": "qwen2"},
    ),
}
