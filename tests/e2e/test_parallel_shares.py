"""Each way of storing or using a weight, cut into ranks' shares; and the memory that a share takes."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import packers
import pytest
import torch
from checkpoints import byte_tokenizer, write_checkpoint
from expert_families import write_experts
from hybrid_families import write_hybrid
from loading import describe, refusal
from packers import WHOLE, quantize_checkpoint
from parity import ON_GPU, SMALL_ENGINE, device_flags, generate, load_reference, random_prompts
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from pictures import noise
from ranks import needs_mpi, one_rank, sizes, values_of, wait_for_ranks
from serving import Server
from transformers import AutoModel, AutoModelForCausalLM
from vision_families import FAMILIES, messages

pytestmark = needs_mpi
PROMPTS = random_prompts(300, (41, 3))
EVEN = {"intermediate_size": 144}
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}
GROUPED = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128}
W4A16 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {"0": {"targets": ["Linear"], "weights": GROUPED}},
}
SPARSE = {"format": "sparse-24-bitmask", "sparsity_structure": "2:4"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
FORMATS = {
    "fp8": (
        packers.fp8(128, 128, ".weight_scale_inv"),
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
    ),
    "w4a16": (packers.compressed(4, 128, False), W4A16),
    "sparse": (packers.sparse(), {"quant_method": "compressed-tensors", "sparsity_config": SPARSE}),
    "awq": (
        packers.awq(64),
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm", "zero_point": True},
    ),
    "act-order": (packers.gptq(4, 128, False, True), GPTQ | {"desc_act": True}),
    "by rows": (packers.gptq(8, WHOLE, False), GPTQ | {"bits": 8, "group_size": -1}),
}


def sample(server, model):
    return generate(server, PROMPTS, model=str(model), max_tokens=3, prompt_logprobs=0)[0]


def test_each_kind_of_block_and_of_stored_tensor(tmp_path):
    models = [
        write_checkpoint(tmp_path / "gpt2", "gpt2"),
        write_checkpoint(tmp_path / "phi3", "phi3", original_max_position_embeddings=256, **EVEN),
        write_checkpoint(tmp_path / "gemma2", "gemma2", head_dim=32, sliding_window=19, **EVEN),
        write_checkpoint(tmp_path / "biases", "llama", attention_bias=True, mlp_bias=True, **EVEN),
        write_experts(tmp_path / "gpt_oss", "gpt_oss"),
        write_experts(tmp_path / "llama4", "llama4_text", intermediate_size=48, intermediate_size_mlp=144),
        write_experts(tmp_path / "stacked", "qwen3_moe", as_on_the_hub=False, **EVEN),
        write_hybrid(
            tmp_path / "next",
            "qwen3_next",
            moe_intermediate_size=48,
            shared_expert_intermediate_size=48,
            **EVEN,
        ),
        write_hybrid(tmp_path / "qwen3_5", "qwen3_5_text", **EVEN),
    ]
    with one_rank(*models) as alone:
        for chosen, mode in [(models, {"pipeline": 2}), (models[4:8], {"experts": True})]:
            with Server(*chosen, *device_flags(), *SMALL_ENGINE, *sizes(tensor=2, **mode)) as server:
                for model in chosen:
                    alone.assert_same_logprobs(model, sample(server, model))


def test_quantized_weights(tmp_path):
    experts = {"moe_intermediate_size": 256, "num_experts": 3, "num_experts_per_tok": 3, "head_dim": 64}
    original = write_experts(tmp_path / "original", "qwen3_moe", **WIDE | experts)
    meanings = {tmp_path / name: shutil.copytree(original, tmp_path / f"plain {name}") for name in FORMATS}
    for (folder, plain), (packer, scheme) in zip(meanings.items(), FORMATS.values(), strict=True):
        quantize_checkpoint(plain, folder, {"_proj": packer}, scheme)
    plain = meanings[tmp_path / "mxfp4"] = write_experts(
        tmp_path / "plain", "gpt_oss", intermediate_size=192, num_experts_per_tok=8
    )
    quantize_checkpoint(plain, tmp_path / "mxfp4", {"experts": packers.mxfp4}, {"quant_method": "mxfp4"})
    with (
        one_rank(*meanings, *meanings.values()) as alone,
        Server(*meanings, *device_flags(), *sizes(tensor=2)) as server,
    ):
        for folder, plain in meanings.items():
            if folder.name in ("fp8", "sparse"):
                alone.assert_same_logprobs(folder, sample(server, folder))
            else:
                alone.assert_as_close(folder, plain, sample(server, folder))
    message = refusal(tmp_path / "w4a16", *sizes(tensor=4))
    assert "256 columns, which are quantised in groups of 128; the sizes that would do are 1, 2\n" in message


@pytest.fixture(scope="module")
def shared_experts(tmp_path_factory):
    """Quantised folders and their plain meanings. Qwen weighs its shared expert, and DeepSeek does not."""
    root = tmp_path_factory.mktemp("shared experts")
    shape = WIDE | {"moe_intermediate_size": 256, "num_experts_per_tok": 4}
    families = {
        "qwen2_moe": {"num_experts": 4, "shared_expert_intermediate_size": 512, "mlp_only_layers": []},
        "deepseek_v3": {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_key_value_heads": 4},
    }
    meanings = {}
    for family, settings in families.items():
        for name in ("fp8", "awq"):
            folder = root / f"{family} {name}"
            meanings[folder] = write_experts(root / f"plain {family} {name}", family, **shape | settings)
            packer, scheme = FORMATS[name]
            quantize_checkpoint(meanings[folder], folder, {r"mlp\..*_proj": packer}, scheme)
    return meanings


@pytest.mark.parametrize(
    "mode",
    [{"tensor": 2}, {"tensor": 2, "experts": True}, {"data": 2, "tensor": 2, "experts": True}],
    ids=str,
)
def test_a_quantized_shared_expert_counts_once(mode, shared_experts, serve):
    """Each prompt goes alone, since a GPU runs that expert among the others only in a step of one token."""
    server = serve(*shared_experts, *device_flags(), *sizes(**mode))
    with one_rank(*shared_experts, *shared_experts.values()) as alone:
        for folder, plain in shared_experts.items():
            request = {"model": str(folder), "max_tokens": 12}
            replies = [generate(server, [prompt], **request)[0][0] for prompt in PROMPTS]
            if folder.name.endswith("fp8"):
                alone.assert_same_logprobs(folder, replies)
            else:
                alone.assert_as_close(folder, plain, replies)


def test_groups_bind_only_the_weights_that_are_quantized(tmp_path, serve):
    """A half of the shared expert is a half of a group."""
    widths = {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 128, "mlp_only_layers": []}
    plain = write_experts(tmp_path / "plain", "qwen2_moe", **WIDE | widths, num_experts=4)
    packer, scheme = FORMATS["fp8"]
    whole, routed = tmp_path / "whole", tmp_path / "routed"
    quantize_checkpoint(plain, whole, {"_proj": packer}, scheme)
    quantize_checkpoint(plain, routed, {r"\.experts\.": packer}, scheme)
    cut = "2 ranks cannot share a weight's 128 columns, which are quantised in groups of 128"
    assert cut in refusal(whole, *sizes(tensor=2))
    assert cut in refusal(routed, *sizes(tensor=2), "--load-format", "dummy")
    assert "the sizes that would do are 1, 2\n" in refusal(routed, *sizes(tensor=4))
    with one_rank(routed) as alone:
        alone.assert_same_logprobs(routed, sample(serve(routed, *device_flags(), *sizes(tensor=2)), routed))


def look(model, server):
    request = {
        "messages": messages([["What is ", noise(120, 85), "?"]]),
        "max_tokens": 1,
        "prompt_logprobs": 0,
    }
    scores = server.post("/v1/chat/completions", request, model=str(model))["prompt_logprobs"]
    return torch.tensor([next(iter(entries.values()))["logprob"] for entries in scores if entries])


def test_each_way_from_a_tower_to_the_tokens(tmp_path):
    seers = [FAMILIES[name]().write(tmp_path / name) for name in ("qwen3_vl_moe", "blip-2", "kimi_vl")]
    with one_rank(*seers) as alone, Server(*seers, *device_flags(), *sizes(tensor=2, pipeline=2)) as server:
        for seer in seers:
            alone.assert_same(seer.name, look(seer, server), partial(look, seer))
    assert "DeepStack needs the first 2 layers in one stage" in refusal(seers[0], *sizes(pipeline=3))


def test_adapters_images_and_pooling(tmp_path):
    base = write_checkpoint(tmp_path / "base", "llama", **EVEN)
    adapters = {
        "lora": LoraConfig(r=8, target_modules="all-linear"),
        "prompt": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5),
    }
    for name, config in adapters.items():
        model = get_peft_model(load_reference(base).cpu(), config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = 0.1 * torch.randn_like(parameter)
        model.save_pretrained(tmp_path / name)
    family = FAMILIES["qwen2_5_vl"]()
    family.settings["text_config"] |= EVEN
    seer = family.write(tmp_path / "seer")
    encoder = write_checkpoint(tmp_path / "encoder", "bert", AutoModel, **EVEN)
    ranker = write_checkpoint(tmp_path / "ranker", "qwen3", AutoModelForCausalLM, head_dim=32, **EVEN)
    byte_tokenizer().save(str(ranker / "tokenizer.json"))
    config = json.loads((ranker / "config.json").read_text())
    config |= {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": list("abc"),
        "method": "no_post_processing",
    }
    (ranker / "config.json").write_text(json.dumps(config))

    def ask_adapter(name):
        """Each reply is forced, and each value is still the model's own."""
        request = {"model": name, "max_tokens": 4, "logit_bias": {"9": 100}}
        return lambda server: values_of(generate(server, PROMPTS, **request)[0])

    def embed(server):
        return torch.tensor(
            [
                row["embedding"]
                for row in server.post("/v1/embeddings", model=str(encoder), input=PROMPTS)["data"]
            ]
        )

    def classify(server):
        return torch.tensor(
            [
                row["probs"]
                for row in server.post("/classify", model=str(ranker), input=["Pear", "Fig tree"])["data"]
            ]
        )

    arguments = (base, seer, encoder, ranker, "--lora-modules", f"lora={tmp_path / 'lora'}")
    with (
        one_rank(*arguments) as alone,
        Server(*arguments, *device_flags(), *sizes(tensor=2, pipeline=2)) as server,
    ):
        for one in (server, *alone.servers):
            assert (
                one.request(
                    "POST",
                    "/v1/load_lora_adapter",
                    {"lora_name": "prompt", "lora_path": str(tmp_path / "prompt")},
                ).status
                == 200
            )
        for name, ask in {
            "lora": ask_adapter("lora"),
            "prompt": ask_adapter("prompt"),
            "image": partial(look, seer),
            "embedding": embed,
            "classes": classify,
        }.items():
            alone.assert_same(name, ask(server), ask)
        assert server.request("POST", "/v1/unload_lora_adapter", {"lora_name": "lora"}).status == 200
        assert (
            "rank"
            in server.refusal("/v1/load_lora_adapter", lora_name="none", lora_path=str(base), status=404)[
                "message"
            ]
        )
        alone.assert_same("base", ask_adapter(str(base))(server), ask_adapter(str(base)))


def read_bytes(process_id):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{process_id}/io").read_text())[1])


def test_a_rank_reads_only_its_share(tmp_path, serve):
    folder = write_checkpoint(
        tmp_path, "llama", hidden_size=512, intermediate_size=4096, num_attention_heads=8, num_hidden_layers=2
    )
    stored_bytes = (folder / "model.safetensors").stat().st_size
    server = serve(folder, *device_flags(), *sizes(tensor=2))
    follower = server.get("/stats")["ranks"][1]["process_id"]
    assert server.request("POST", "/sleep?level=2").status == 200
    before = read_bytes(follower)
    assert server.request("POST", "/wake_up").status == 200
    assert read_bytes(follower) - before == pytest.approx(stored_bytes / 2, rel=0.02)


@pytest.mark.parametrize("mode", [{"tensor": 2}, {"pipeline": 2}, {"data": 2, "experts": True}], ids=str)
def test_a_rank_takes_its_share_of_the_weights_and_at_most_15_percent_more(mode, serve):
    """What a process has before it loads anything is set aside, as a card's context is."""
    shape = {"num_hidden_layers": 2, "num_experts": 64, "vocab_size": 4096, "max_position_embeddings": 256}
    model = (
        "qwen3-30b-a3b",
        "--load-format",
        "dummy",
        "--dtype",
        "bfloat16",
        "--hf-overrides",
        json.dumps(shape | {"moe_intermediate_size": 384}),
    )
    whole_bytes, expert_bytes = describe(*model)["weight_bytes"], 2 * 64 * 3 * 2048 * 384 * 2
    share_bytes = whole_bytes - expert_bytes / 2 if "data" in mode else whole_bytes / 2
    server = serve(*device_flags(), *model, *sizes(**mode))
    generate(server, [[5, 6, 7]] * 2, max_tokens=2)
    loaded = wait_for_ranks(server, lambda ranks: all(rank["steps"] >= 2 for rank in ranks), "the steps")
    assert server.request("POST", "/sleep?level=2").status == 200
    bare = wait_for_ranks(
        server, lambda ranks: not any(rank["weight_bytes"] for rank in ranks), "the weights to go"
    )
    for rank, empty in zip(loaded, bare, strict=True):
        held_bytes = rank["weight_bytes"] + rank["workspace_bytes"]
        resident_bytes = rank["resident_bytes"] - empty["resident_bytes"]
        print(f"{held_bytes / share_bytes:.3f} of a share held, {resident_bytes / share_bytes:.3f} resident")
        assert share_bytes * 0.99 <= held_bytes <= share_bytes * 1.15
        assert ON_GPU or share_bytes * 0.95 <= resident_bytes <= share_bytes * 1.15
