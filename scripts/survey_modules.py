"""Writes src/models/modules/survey.json: what the tensors of each transformers and diffusers model are.

A checkpoint's headers do not say whether a matrix belongs to a Linear, an Embedding or a router, nor what
the loader renames it to. This builds every model without weights and records those facts. Run it with the
peers' Python after raising the versions in test/peers/requirements.txt.
"""

import contextlib
import json
import re
import signal
import warnings
from collections import defaultdict
from pathlib import Path

import diffusers
import torch
import transformers
from transformers import conversion_mapping, core_model_loading
from transformers.models.auto import modeling_auto as auto

HEADS = ["CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ"]
KINDS = {"Linear": "linear", "Embedding": "embedding", "Gemma4TextScaledWordEmbedding": "embedding"}
KINDS |= {f"Conv{n}d": "conv" for n in "123"} | {f"ConvTranspose{n}d": "convTranspose" for n in "123"}
KINDS |= {"Conv1D": "transposedLinear"}
ENOUGH_LAYERS = 8


def tail_of(path):
    """The last two names of a module's path, with layer numbers blanked."""
    return re.search(r"([^.#]+(\.#)*\.)?[^.#]*(\.#)*$", re.sub(r"(?<![^.])\d+(?![^.])", "#", path))[0]


def record_kinds(model, kinds):
    for path, module in model.named_modules():
        weight = getattr(module, "_parameters", {}).get("weight")
        if weight is not None and weight.dim() > 1:
            kinds[KINDS.get(type(module).__name__, "other")].add(tail_of(path))


def give_up(*_):
    raise TimeoutError


def build(make):
    """The model without weights, or None if its defaults do not make one."""
    signal.alarm(30)
    with contextlib.suppress(Exception), torch.device("meta"):
        return make()


def shallow(config):
    for name in config.sub_configs:
        if isinstance(inner := getattr(config, name, None), transformers.PreTrainedConfig):
            shallow(inner)
    with contextlib.suppress(Exception):
        config.num_hidden_layers = min(config.num_hidden_layers, ENOUGH_LAYERS)
    return config


def rules_for(name):
    """Each rule as [pattern, replacement], with a third item if it reshapes tensors instead of renaming them."""
    rules = []
    for transform in conversion_mapping.get_checkpoint_conversion_mapping(name) or []:
        reshapes = [True] if isinstance(transform, core_model_loading.WeightConverter) else []
        branches = re.split(r"(?:^|\)\|)\(\?P<g\d+>", transform.compiled_sources.pattern[:-1])[1:]
        rules += [[branch, target, *reshapes] for branch in branches for target in transform.target_patterns]
    return rules


def parts_of(model):
    """Inner models as [path, class, model type, the config key that may swap it]."""
    keys = {id(getattr(model.config, key, None)): key for key in model.config.sub_configs}
    parts = []
    for path, module in model.named_modules():
        if path and isinstance(module, transformers.PreTrainedModel) and not re.search(r"\.\d", path):
            part = [path, type(module).__name__, module.config.model_type, keys.pop(id(module.config), None)]
            if part[3] or rules_for(part[1]) or (part[2] != model.config.model_type and rules_for(part[2])):
                parts.append(part)
    return parts


def survey_transformers(model_type):
    tables = [auto.MODEL_MAPPING_NAMES] + [getattr(auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS]
    names = [table[model_type] for table in tables if model_type in table]
    names = [name if isinstance(name, str) else name[0] for name in names]
    entry, kinds, tied, kept = {"parts": {}}, defaultdict(set), set(), set()
    for name in dict.fromkeys(names):
        model_class = build(lambda: getattr(transformers, name))
        model = build(lambda: model_class(shallow(model_class.config_class())))
        model = model or build(lambda: model_class(model_class.config_class()))
        if model is None:
            continue
        record_kinds(model, kinds)
        kept |= set(model._keep_in_fp32_modules or [])
        entry.setdefault("base", name)
        entry["prefix"] = model.base_model_prefix
        entry["parts"] |= {name: parts} if (parts := parts_of(model)) else {}
        for sibling in vars(__import__(model_class.__module__, fromlist=["*"])).values():
            pairs = getattr(sibling, "_tied_weights_keys", None) if isinstance(sibling, type) else None
            tied |= set(pairs.keys()) | set(pairs.values()) if isinstance(pairs, dict) else set()
    tied = {name for name in tied if not name.endswith("bias")}
    return entry | {"kinds": kinds, "tied": sorted(tied), "kept": sorted(kept)} if kinds else None


def survey_diffusers(name):
    model_class = build(lambda: getattr(diffusers, name))
    if not (isinstance(model_class, type) and issubclass(model_class, diffusers.ModelMixin)):
        return None
    kinds = defaultdict(set)
    # The second form is Stable Diffusion XL's, whose extra parts the defaults leave out.
    extras = {"use_linear_projection": True, "addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    variants = [{}, extras | {"projection_class_embeddings_input_dim": 8}] if "UNet2DCondition" in name else [{}]
    for settings in variants:
        if (model := build(lambda: model_class(**settings))) is not None:
            record_kinds(model, kinds)
    kept, delicate = model_class._keep_in_fp32_modules, model_class._skip_layerwise_casting_patterns
    return {"kinds": kinds, "kept": sorted(kept or []), "delicate": sorted(delicate or [])} if kinds else None


def line(name, entry):
    if isinstance(entry, dict):
        entry["kinds"] = {kind: " ".join(sorted(tails)) for kind, tails in sorted(entry["kinds"].items())}
        entry = {key: value for key, value in entry.items() if value}
    return f"{json.dumps(name)}:{json.dumps(entry, separators=',:')}"


def section(entries):
    return "{\n" + ",\n".join(line(name, entry) for name, entry in sorted(entries.items()) if entry) + "\n}"


warnings.simplefilter("ignore")
transformers.logging.set_verbosity(transformers.logging.CRITICAL)
diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
signal.signal(signal.SIGALRM, give_up)
all_types = set(auto.MODEL_MAPPING_NAMES).union(*(getattr(auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS))
models = {model_type: survey_transformers(model_type) for model_type in sorted(all_types)}
models |= {name: survey_diffusers(name) for name in dir(diffusers) if not re.search("Pipeline|Scheduler|Blocks", name)}
signal.alarm(0)
rules = {name: rules_for(name) for name in conversion_mapping._build_checkpoint_conversion_mapping()}
source = json.dumps(f"transformers {transformers.__version__}, diffusers {diffusers.__version__}")
out = Path(__file__).parent.parent / "src/models/modules/survey.json"
out.write_text(f'{{"source":{source},\n"models":{section(models)},\n"rules":{section(rules)}}}\n')
