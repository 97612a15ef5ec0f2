"""Published quantised formats, --quantization and --kv-cache-dtype, against transformers."""

import json
import re
import shutil
from pathlib import Path

import packers
import pytest
import torch
from checkpoints import write_checkpoint
from expert_families import write_experts
from loading import describe, refusal
from packers import WHOLE, edit_tensors, quantize_checkpoint
from parity import ON_GPU, check_parity, device_flags
from rounded_parity import check_rounded_parity, fp8_cache, input_rounding

# Several groups and blocks in each direction, the last of them short.
WIDE = {"hidden_size": 256, "intermediate_size": 320, "num_attention_heads": 4, "num_hidden_layers": 2}
WIDE_EXPERTS = WIDE | {"moe_intermediate_size": 192, "num_experts": 5, "num_experts_per_tok": 2}
PROJECTIONS = r"_proj|\.w[123]\."
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCK_FP8 = FP8 | {"weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
SPARSE = {"sparsity_config": {"format": "sparse-24-bitmask", "sparsity_structure": "2:4"}}


def compressed(stored_as, kind, bits, strategy, rounds_input=False, **weights):
    group = {
        "targets": ["Linear"],
        "weights": {"type": kind, "num_bits": bits, "strategy": strategy} | weights,
        "input_activations": {"type": kind, "num_bits": 8, "dynamic": True} if rounds_input else None,
    }
    return {"quant_method": "compressed-tensors", "format": stored_as, "config_groups": {"group_0": group}}


W8A8_FP8 = compressed("float-quantized", "float", 8, "channel", True)
W4A16 = compressed("pack-quantized", "int", 4, "group", group_size=128)
# The packer, the quantization_config, the codes, and whether the GPU rounds the input to them.
FORMATS = {
    "fp8 per tensor": (packers.fp8(WHOLE, WHOLE), FP8, "fp8", True),
    "fp8 in blocks": (packers.fp8(128, 128, ".weight_scale_inv"), BLOCK_FP8, "fp8", True),
    "w8a8 fp8": (packers.fp8(1, WHOLE), W8A8_FP8, "fp8", True),
    "w8a8 int8": (packers.int8(), compressed("int-quantized", "int", 8, "channel", True), "int8", True),
    "int8 with zeros": (
        packers.int8(False),
        compressed("naive-quantized", "int", 8, "channel"),
        "int8",
        False,
    ),
    "w8a16": (packers.compressed(8, WHOLE), compressed("pack-quantized", "int", 8, "channel"), "int8", False),
    "w4a16": (packers.compressed(4, 128), W4A16, "int4", False),
    "w4a16 with zeros, reordered": (packers.compressed(4, 128, False, True), W4A16, "int4", False),
    "2:4": (packers.sparse(), {"quant_method": "compressed-tensors"} | SPARSE, "plain", False),
    "2:4 fp8": (packers.sparse(packers.fp8(1, WHOLE)), W8A8_FP8 | SPARSE, "fp8", True),
    "awq": (packers.awq(64), AWQ, "int4", False),
    "gptq with act-order": (packers.gptq(4, 128, False, True), GPTQ | {"desc_act": True}, "int4", False),
    "gptq v2": (
        packers.gptq(4, 32, True, zero_offset=0),
        GPTQ | {"group_size": 32, "checkpoint_format": "gptq_v2"},
        "int4",
        False,
    ),
    "gptq in 8 bits": (packers.gptq(8, WHOLE, False), GPTQ | {"bits": 8, "group_size": -1}, "int8", False),
}
BYTES_PER_WEIGHT = {"plain": 2, "fp8": 1, "int8": 1, "int4": 0.5}


def check(folder, plain, codes, rounds_input):
    rounding = input_rounding(codes, rounds_input)
    if rounding or ON_GPU:
        check_rounded_parity(folder, exact=plain, rounding=rounding)
    else:
        check_parity(folder, reference=plain)


def weight_bytes(folder, *flags):
    return describe(folder, "--dtype", "bfloat16", *flags)["weight_bytes"]


@pytest.mark.parametrize("name", FORMATS)
def test_format(name, tmp_path):
    packer, scheme, codes, rounds_input = FORMATS[name]
    plain = write_checkpoint(tmp_path / "plain", "qwen2", **WIDE)
    quantize_checkpoint(plain, tmp_path / "packed", {PROJECTIONS: packer}, scheme)
    check(tmp_path / "packed", plain, codes, rounds_input)
    layer_weights = 2 * 256 * (3 * 256 + 3 * 320)
    saved = weight_bytes(plain) - weight_bytes(tmp_path / "packed")
    assert saved / layer_weights == pytest.approx(2 - BYTES_PER_WEIGHT[codes], abs=0.35)


@pytest.mark.parametrize("name", ["fp8 in blocks", "w8a8 int8", "awq", "gptq with act-order"])
def test_experts(name, tmp_path):
    packer, scheme, codes, rounds_input = FORMATS[name]
    plain = write_experts(tmp_path / "plain", "qwen3_moe", **WIDE_EXPERTS)
    quantize_checkpoint(plain, tmp_path / "packed", {PROJECTIONS: packer}, scheme)
    check(tmp_path / "packed", plain, codes, rounds_input)


@pytest.mark.parametrize("name", ["fp8 in blocks", "awq"])
def test_a_shared_expert(name, tmp_path):
    """A GPU runs it among the others when a step has one token."""
    packer, scheme, codes, rounds_input = FORMATS[name]
    shared = {"shared_expert_intermediate_size": 320, "mlp_only_layers": []}
    plain = write_experts(tmp_path / "plain", "qwen2_moe", **WIDE_EXPERTS | shared)
    quantize_checkpoint(plain, tmp_path / "packed", {PROJECTIONS: packer}, scheme)
    check(tmp_path / "packed", plain, codes, rounds_input)


def test_stacked_experts_in_fp8(tmp_path):
    packer = FORMATS["fp8 in blocks"][0]
    plain = write_experts(tmp_path / "plain", "qwen3_moe", as_on_the_hub=False, **WIDE_EXPERTS)
    quantize_checkpoint(
        plain, tmp_path / "packed", {"experts": packers.stacked(packer), PROJECTIONS: packer}, BLOCK_FP8
    )
    check(tmp_path / "packed", plain, "fp8", True)


def test_mxfp4(tmp_path):
    plain = write_experts(tmp_path / "plain", "gpt_oss")
    quantize_checkpoint(plain, tmp_path / "packed", {"experts": packers.mxfp4}, {"quant_method": "mxfp4"})
    check(tmp_path / "packed", plain, "fp4", False)
    assert weight_bytes(tmp_path / "packed") < weight_bytes(plain) / 2


def test_each_module_keeps_the_format_that_it_is_stored_in(tmp_path):
    """Layer 0 has plain attention. In layer 1 only the keys are plain, and the MLP has 8 bits."""
    plain = write_checkpoint(tmp_path / "plain", "llama", **WIDE)
    chosen = {
        r"0\.mlp|1\.self_attn\.[qvo]|lm_head": packers.compressed(4, 128, False, True),
        r"1\.mlp": packers.compressed(8, 64),
    }
    quantize_checkpoint(plain, tmp_path / "packed", chosen, W4A16)
    check(tmp_path / "packed", plain, "int4", False)
    saved = weight_bytes(plain) - weight_bytes(tmp_path / "packed")
    assert saved == pytest.approx(256 * (960 * 1.5 + 256 * 1.5 + 960), rel=0.15)


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gpt_oss"])
@pytest.mark.parametrize("codes", ["fp8", "int8", "int4"])
def test_quantizing_at_load_is_as_close_as_plain_rounding(codes, model_type, tmp_path):
    write = write_experts if model_type == "gpt_oss" else write_checkpoint
    plain = write(tmp_path / "plain", model_type)
    by_rows = (
        packers.fp8(1, WHOLE, spread=0)
        if codes == "fp8"
        else packers.compressed(int(codes[-1]), 32 if codes == "int4" else 128, False, spread=0)
    )

    def by_columns(weight):
        return {}, by_rows(weight.T)[1].T

    chosen = {"experts": packers.stacked(by_columns), r"\.c_": by_columns, "_proj": by_rows}
    if codes != "fp8":
        chosen["lm_head" if ON_GPU else "embed_tokens|wte|lm_head"] = packers.compressed(
            8, WHOLE, False, spread=0
        )
    shutil.copytree(plain, tmp_path / "rounded")
    quantize_checkpoint(tmp_path / "rounded", tmp_path / "unused", chosen, {})
    check_rounded_parity(
        plain,
        "--quantization",
        codes,
        rounded=tmp_path / "rounded",
        rounding=input_rounding(codes, codes == "fp8"),
    )
    # A GPU pads quantised rows to 128 columns, which hides the saving at the widths above.
    sized = write(tmp_path / "sized", model_type, hidden_size=384) if ON_GPU else plain
    assert weight_bytes(sized, "--quantization", codes) < 0.8 * weight_bytes(sized)


def test_fp8_cache(tmp_path):
    write_checkpoint(tmp_path, "qwen3", head_dim=64)
    check_rounded_parity(tmp_path, "--kv-cache-dtype", "fp8", rounding=fp8_cache())
    sizes = [describe(tmp_path, "--dtype", "bfloat16", "--kv-cache-dtype", kind) for kind in ("auto", "fp8")]
    assert sizes[0]["kv_bytes_per_token"] == 2 * sizes[1]["kv_bytes_per_token"]


def test_a_dummy_load_takes_the_format_of_its_config(serve):
    overrides = {
        "num_hidden_layers": 1,
        "num_experts": 8,
        "vocab_size": 500,
        "quantization_config": BLOCK_FP8,
    }
    flags = ("--load-format", "dummy", "--hf-overrides", json.dumps(overrides))
    server = serve("qwen3-30b-a3b", *device_flags(), *flags)
    reply = server.post("/v1/completions", prompt=[5, 6, 7], max_tokens=3, logprobs=0, ignore_eos=True)
    assert all(-20 < value < 0 for value in reply["choices"][0]["logprobs"]["token_logprobs"])
    facts = describe("qwen3-30b-a3b", *flags)
    assert facts["quantization"] == "fp8"
    assert facts["weight_bytes"] == pytest.approx(facts["parameters"], rel=0.2)


@pytest.mark.skipif(ON_GPU, reason="measures the host's memory with published weights")
def test_quantizing_never_holds_the_plain_model(serve):
    server = serve("HuggingFaceTB/SmolLM2-135M-Instruct", "--device", "cpu", "--quantization", "int4")
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
    assert int(peak[1]) * 1024 < 0.7 * 2 * 135e6


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("small"), "llama", **WIDE)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"quant_method": "bitsandbytes"}, 'by "bitsandbytes" are not supported'),
        (GPTQ | {"bits": 3}, "3 bits are not supported"),
        (GPTQ | {"checkpoint_format": "marlin"}, '"marlin" is not supported'),
        (GPTQ | {"group_size": 16}, "groups of 16 columns are not supported"),
        (AWQ | {"version": "gemv"}, '"gemv" is not supported'),
        (FP8 | {"fmt": "e5m2"}, '"e5m2" is not supported'),
        (
            compressed("nvfp4-pack-quantized", "float", 4, "tensor_group"),
            '"nvfp4-pack-quantized" is not supported',
        ),
        (W4A16 | {"transform_config": {"config_groups": {}}}, "transform_config is not supported"),
    ],
)
def test_an_unknown_scheme_is_refused_by_name(scheme, message, small):
    assert message in refusal(small, "--hf-overrides", json.dumps({"quantization_config": scheme}))


def test_wrong_flags_are_explained(small):
    assert 'not "int3"' in refusal(small, "--quantization", "int3")
    assert 'not "int8"' in refusal(small, "--kv-cache-dtype", "int8")
    overrides = json.dumps({"quantization_config": AWQ})
    assert "already quantised by awq" in refusal(small, "--hf-overrides", overrides, "--quantization", "fp8")


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({".scales": None}, f"lacks the tensor {UP}.scales"),
        ({".scales": torch.ones(3, 320)}, f"{UP}.scales has 3 groups for 256 columns"),
        ({".qzeros": torch.ones(2, 39, dtype=torch.int32)}, f"{UP}.qzeros has the shape [2, 39]"),
        (
            {".g_idx": torch.ones(256, dtype=torch.int32)},
            f"{UP}.g_idx does not put the columns in groups of 128",
        ),
        (
            {".g_idx": torch.arange(256, dtype=torch.int32)},
            f"{UP}.g_idx does not put the columns in groups of 128",
        ),
        ({".bias": torch.ones(320)}, f"has the tensor {UP}.bias"),
    ],
)
def test_a_damaged_module_is_named(change, message, small, tmp_path):
    plain = shutil.copytree(small, tmp_path / "plain")
    quantize_checkpoint(plain, tmp_path / "packed", {PROJECTIONS: packers.gptq(4, 128, True)}, GPTQ)
    [(suffix, tensor)] = change.items()

    def damage(tensors):
        tensors["model.layers.0.mlp.up_proj.bias"] = torch.zeros(320)  # as AutoGPTQ writes, and harmless
        tensors[UP + suffix] = tensor
        if tensor is None:
            del tensors[UP + suffix]

    edit_tensors(tmp_path / "packed", damage)
    assert message in refusal(tmp_path / "packed")


def test_a_weight_that_is_not_finite_is_not_quantised(small, tmp_path):
    folder = shutil.copytree(small, tmp_path / "broken")
    edit_tensors(folder, lambda tensors: tensors[f"{UP}.weight"][5, 7].fill_(torch.nan))
    assert f"{UP}.weight has a weight that is" in refusal(folder, "--quantization", "int4")
