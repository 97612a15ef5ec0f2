"""The packers of the other tests against each format's own tools. A tool that is not installed is skipped.

The tools bring old pins with them, so install them apart: pip install --no-deps --target DIR autoawq
auto-gptq accelerate psutil compressed-tensors loguru, and put DIR on PYTHONPATH. 2:4 needs a second run, with
compressed-tensors 0.13.
"""

import importlib
import importlib.util
import sys
from types import SimpleNamespace

import packers
import pytest
import torch
from packers import WHOLE
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


@pytest.fixture
def weight():
    torch.manual_seed(0)
    return torch.randn(256, 384).bfloat16().float()


def import_alone(name, monkeypatch):
    """A module without its packages' __init__ files, which need an older transformers."""
    top = importlib.util.find_spec(name.partition(".")[0])
    if top is None:
        pytest.skip(f"{name.partition('.')[0]} is not installed; see this file's docstring")
    monkeypatch.setitem(sys.modules, top.name, importlib.util.module_from_spec(top))
    parts = name.split(".")
    for count in range(2, len(parts)):
        spec = importlib.util.find_spec(".".join(parts[:count]))
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(name)


def assert_same(ours, theirs):
    assert {name.lstrip(".") for name in ours} == set(theirs)
    for name, tensor in ours.items():
        own = theirs[name.lstrip(".")]
        assert (tensor.dtype, tensor.shape) == (own.dtype, own.shape), name
        assert torch.equal(tensor.double(), own.double()), name


def as_linear(values):
    linear = torch.nn.Linear(*reversed(values.shape), bias=False, dtype=torch.half)
    linear.weight.data = values.half()
    return linear


def pack_and_round(packer, weight, *settings):
    torch.manual_seed(1)
    tensors, values = packer(weight)
    torch.manual_seed(1)
    return tensors, values, packers.round_to_integers(weight, *settings)


def test_transformers_reads_block_fp8(weight):
    tensors, values = packers.fp8(128, 128)(weight)
    reader = Fp8Dequantize(SimpleNamespace(quantization_config={"weight_block_size": [128, 128]}))
    assert torch.equal(
        reader._dequantize_one(tensors[".weight"], tensors[".weight_scale"], torch.float32), values
    )


def test_transformers_reads_mxfp4(weight):
    tensors, values = packers.mxfp4(weight.reshape(2, 128, 384))
    assert torch.equal(
        convert_moe_packed_tensors(tensors["_blocks"], tensors["_scales"]).float().cpu(), values
    )


def test_autoawq_writes_the_same(weight, monkeypatch):
    tool = import_alone("awq.modules.linear.gemm", monkeypatch).WQLinear_GEMM
    tensors, values, rounded = pack_and_round(packers.awq(64), weight, 4, 64, False)
    module = tool.from_linear(as_linear(values), 4, 64, scales=rounded.scales.T, zeros=rounded.zeros.T)
    assert_same(tensors, module.state_dict())


@pytest.mark.parametrize(
    ("bits", "symmetric", "reorder"), [(4, False, True), (4, True, False), (8, False, False)]
)
def test_autogptq_writes_the_same(bits, symmetric, reorder, weight, monkeypatch):
    tool = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda", monkeypatch).QuantLinear
    settings = (bits, 128, symmetric, reorder)
    tensors, values, rounded = pack_and_round(packers.gptq(*settings), weight, *settings)
    module = tool(bits, 128, 384, 256, bias=False)
    module.pack(as_linear(values), rounded.scales, rounded.zeros.float(), rounded.groups.int())
    assert_same(tensors, module.state_dict())


GROUPS = {"strategy": "group", "group_size": 128}
FLOAT = {"type": "float", "num_bits": 8}


@pytest.mark.parametrize(
    ("packer", "stored_as", "settings"),
    [
        (packers.compressed(4, 128), "pack", GROUPS | {"num_bits": 4}),
        (packers.compressed(4, 128, False), "pack", GROUPS | {"num_bits": 4, "symmetric": False}),
        (packers.compressed(8, WHOLE), "pack", {"strategy": "channel"}),
        (packers.int8(), "int", {"strategy": "channel"}),
        (packers.int8(False), "int", {"strategy": "channel", "symmetric": False}),
        (packers.fp8(1, WHOLE), "float", FLOAT | {"strategy": "channel"}),
        (packers.fp8(WHOLE, WHOLE), "float", FLOAT | {"strategy": "tensor"}),
        (packers.fp8(128, 128), "float", FLOAT | {"strategy": "block", "block_structure": [128, 128]}),
    ],
)
def test_compressed_tensors_reads_the_same(packer, stored_as, settings, weight):
    pytest.importorskip("compressed_tensors", "0.21", reason="see this file's docstring")
    tool = importlib.import_module("compressed_tensors.quantization")
    compressors = importlib.import_module("compressed_tensors.compressors")
    tensors, values = packer(weight)
    scheme = tool.QuantizationScheme(targets=["Linear"], weights=tool.QuantizationArgs(**settings))
    stored = {name.lstrip("."): tensor for name, tensor in tensors.items()}
    stored["weight_scale"] = stored["weight_scale"].float()
    compressor = compressors.BaseCompressor.get_value_from_registry(f"{stored_as}-quantized")
    assert torch.equal(compressor.decompress(stored, scheme)["weight"], values)


def test_older_compressed_tensors_writes_the_same_sparse_and_reordered_weights(weight):
    name = "compressed_tensors.compressors.sparse_compressors.sparse_24_bitmask"
    sparse = pytest.importorskip(name, reason="needs compressed-tensors 0.13").Sparse24BitMaskTensor
    tensors, values = packers.sparse()(weight + torch.rand(weight.shape).bfloat16())
    assert_same(
        tensors, {key[2:]: own for key, own in sparse.from_dense(values.bfloat16()).dict("m").items()}
    )

    tool = importlib.import_module("compressed_tensors.quantization")
    tensors, values = packers.compressed(4, 128, False, True)(weight)
    settings = tool.QuantizationArgs(num_bits=4, symmetric=False, actorder="group", **GROUPS)
    stored = {name.lstrip("."): tensor for name, tensor in tensors.items()}
    stored["weight_scale"] = stored["weight_scale"].float()
    reader = importlib.import_module("compressed_tensors.compressors").PackedQuantizationCompressor()
    assert torch.equal(reader.decompress_weight(stored, settings), values)
