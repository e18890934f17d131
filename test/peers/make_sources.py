"""Saves a small model in each quantized or pickled form by that form's own library, with the values it decodes."""

import json
import sys
import traceback
from pathlib import Path

import bitsandbytes
import peft
import torch
import transformers as hf
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel import QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from loading import load, weights_of
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Quantize

root = Path(sys.argv[1])
SIZES = {"vocab_size": 320, "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1, "num_attention_heads": 4}
torch.manual_seed(1)
hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)).save_pretrained(root / "llama")
hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=320, n_embd=128, n_layer=1, n_head=4)).save_pretrained(root / "gpt2")


def base(name="llama", dtype="float32", **options):
    return load(root / name, dtype, **options)[0]


def projections(model):
    return {path: module for path, module in model.named_modules() if path.endswith("_proj")}


def save_by_hand(folder, model, tensors, settings):
    model.config.quantization_config = settings
    model.config.save_pretrained(folder)
    save_file({name: value.contiguous() for name, value in tensors.items()}, folder / "model.safetensors")


def with_bitsandbytes(folder, name="llama", **settings):
    model = base(name, quantization_config=hf.BitsAndBytesConfig(**settings), device_map="cpu")
    model.save_pretrained(folder)
    expected = {}
    for key, value in model.named_parameters():
        if isinstance(value, bitsandbytes.nn.Params4bit):
            decoded = bitsandbytes.functional.dequantize_4bit(value.data, value.quant_state)
        elif isinstance(value, bitsandbytes.nn.Int8Params):
            decoded = bitsandbytes.functional.int8_vectorwise_dequant(value.data, value.SCB)
        else:
            expected[key] = value
            continue
        expected[key] = decoded.T if name == "gpt2" else decoded
    return expected


def grid(weight, bits, groups):
    """Scales and zero points [out, groups] that cover each group of columns."""
    parts = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low, high = (torch.stack([end(part, 1) for part in parts], 1) for end in (torch.amin, torch.amax))
    scales = ((high - low) * 1.05 / (2**bits - 2)).half().float()
    return scales, (-low / scales).ceil().clamp(1, 2**bits - 1)


def with_packer(folder, settings, pack):
    model = base()
    tensors, expected = model.state_dict(), weights_of(model)
    for path, linear in projections(model).items():
        parts, expected[f"{path}.weight"] = pack(linear)
        del tensors[f"{path}.weight"]
        tensors |= {f"{path}.{key}": value for key, value in parts.items()}
    save_by_hand(folder, model, tensors, settings)
    return expected


def with_gptq(folder, bits, desc_act=False, layout="gptq"):
    def pack(linear):
        outputs, inputs = linear.weight.shape
        groups = ((torch.randperm(inputs) if desc_act else torch.arange(inputs)) // 64).int()
        packed = TorchLinear(bits, 64, False, desc_act, inputs, outputs)
        packed.pack_original(linear, *grid(linear.weight, bits, groups), groups)
        packed.post_init()
        decoded = packed.dequantize_weight().T
        if layout == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, QuantizeConfig(bits=bits))
        return {key: getattr(packed, key) for key in ("qweight", "qzeros", "scales", "g_idx")}, decoded

    settings = {"quant_method": "gptq", "bits": bits, "group_size": 64, "desc_act": desc_act, "checkpoint_format": layout}
    return with_packer(folder, settings, pack)


def with_awq(folder):
    def pack(linear):
        scales, zeros = grid(linear.weight, 4, torch.arange(linear.in_features) // 64)
        packed = WQLinear_GEMM.from_linear(linear, 4, 64, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        return packed.state_dict(), dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 64).T

    return with_packer(folder, {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}, pack)


def with_fp8(folder):
    settings = hf.FineGrainedFP8Config(weight_block_size=(64, 128))
    packer = Fp8Quantize(type("Quantizer", (), {"quantization_config": settings}))
    with_packer(folder, settings.to_dict(), lambda linear: (packer.convert({"weight": linear.weight}), None))
    return weights_of(load(folder, "float32", quantization_config=hf.FineGrainedFP8Config(dequantize=True))[0])


def with_compressed_tensors(folder, preset):
    model = base(dtype="bfloat16")
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    for module in projections(model).values():
        weight, arguments, (rows, groups) = module.weight.float(), module.quantization_scheme.weights, (*module.weight_scale.shape, 1)[:2]
        blocks = weight.view(rows, weight.shape[0] // rows, groups, -1)
        low, high, overall = blocks.amin((1, 3)), blocks.amax((1, 3)), None
        if hasattr(module, "weight_global_scale"):
            overall = module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
        for key, value in zip(("weight_scale", "weight_zero_point"), calculate_qparams(low, high, arguments, overall)):
            if hasattr(module, key):
                getattr(module, key).copy_(value.view(getattr(module, key).shape))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {name: value for name, value in weights_of(model).items() if name.endswith(".weight")}


def with_mxfp4(folder):
    model = hf.GptOssForCausalLM(hf.GptOssConfig(**SIZES, num_key_value_heads=4, num_local_experts=4))
    model.config.architectures = ["GptOssForCausalLM"]
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(115, 125, (experts, outputs, inputs // 32), dtype=torch.uint8)
    save_by_hand(folder, model, tensors, {"quant_method": "mxfp4"})
    return weights_of(load(folder, "float32", quantization_config=hf.Mxfp4Config(dequantize=True))[0])


def with_pickle(folder, name, dtype, **options):
    model = base(name, dtype)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin", **options)
    return weights_of(model)


def with_lora(folder, name, **settings):
    adapted = peft.get_peft_model(base(name), peft.LoraConfig(r=4, lora_alpha=12, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.normal_(0, 0.05)
    base(name).save_pretrained(folder)
    adapted.save_pretrained(folder / "adapter")
    return weights_of(adapted.merge_and_unload())


FOUR_BIT = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
PRESETS = "W4A16 W4A16_ASYM W3A16 W8A16 W8A8 FP8 FP8_DYNAMIC FP8_BLOCK NVFP4A16 MXFP4A16 MXFP8A16".split()
SOURCES = {
    "nf4": lambda folder: with_bitsandbytes(folder, **FOUR_BIT),
    "nf4 twice, stored as floats": lambda folder: with_bitsandbytes(folder, **FOUR_BIT, bnb_4bit_use_double_quant=True, bnb_4bit_quant_storage="bfloat16"),
    "fp4 of Conv1D": lambda folder: with_bitsandbytes(folder, "gpt2", load_in_4bit=True),
    "int8": lambda folder: with_bitsandbytes(folder, load_in_8bit=True),
    **{f"gptq {bits}": lambda folder, bits=bits: with_gptq(folder, bits) for bits in (2, 3, 4, 8)},
    "gptq v2 in activation order": lambda folder: with_gptq(folder, 4, True, "gptq_v2"),
    "awq": with_awq,
    "fp8": with_fp8,
    **{name: lambda folder, name=name: with_compressed_tensors(folder, name) for name in PRESETS},
    "mxfp4": with_mxfp4,
    "pickle": lambda folder: with_pickle(folder, "llama", "bfloat16"),
    "old pickle with a tied head": lambda folder: with_pickle(folder, "gpt2", "float16", _use_new_zipfile_serialization=False),
    "lora with a whole head": lambda folder: with_lora(folder, "llama", target_modules=["q_proj", "down_proj"], modules_to_save=["lm_head"], alpha_pattern={"down_proj": 3}),
    "lora of an embedding": lambda folder: with_lora(folder, "llama", target_modules=["embed_tokens"], use_rslora=True),
    "lora of Conv1D": lambda folder: with_lora(folder, "gpt2", target_modules=["c_attn"], fan_in_fan_out=True),
}


def make(name):
    try:
        expected = SOURCES[name](root / name)
        save_file({key: value.float().contiguous().clone() for key, value in expected.items()}, root / f"{name}.safetensors")
    except Exception:
        return traceback.format_exc()[-1200:]


print(json.dumps({name: make(name) for name in SOURCES}))
