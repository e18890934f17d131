"""The small model that stands for each family: its class, its kind of tokenizer and its config."""

SIZES = {"vocab_size": 448, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
DECODER = SIZES | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}


def rope(kind="default", **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 3000.0} | settings}


SHORT = {"factor": 8.0, "original_max_position_embeddings": 128}
WIDE_HEADS = DECODER | {"head_dim": 32}
# The test's text is longer than this window, so a wrong pattern of layers shows.
WINDOWED = {"sliding_window": 24, "num_hidden_layers": 6}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
GROUPED = ROUTED | {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5, "n_shared_experts": 1, "norm_topk_prob": True}
LATENT = DECODER | {"num_key_value_heads": 4, "kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 24}
LONG_ROPE = rope("longrope", short_factor=[1 + n / 9 for n in range(6)], long_factor=[1 + n / 9 for n in range(6)], partial_rotary_factor=0.75)
DELTA_NET = WIDE_HEADS | rope(partial_rotary_factor=0.5, mrope_section=[3, 3, 2], mrope_interleaved=True) | {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
GEMMA3 = WIDE_HEADS | WINDOWED | {"query_pre_attn_scalar": 32}
GEMMA4 = WIDE_HEADS | WINDOWED | {"global_head_dim": 64, "vocab_size_per_layer_input": 448, "final_logit_softcapping": 5.0}
QWEN2_VL = DECODER | rope(mrope_section=[2, 3, 3])
QWEN3_VL = WIDE_HEADS | {"num_hidden_layers": 3} | rope(mrope_section=[6, 5, 5], mrope_interleaved=True)

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56, "patch_size": 14}
CLIP, SIGLIP = (TOWER | {"model_type": f"{name}_vision_model"} for name in ("clip", "siglip"))
QWEN_TOWER = {"depth": 4, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 64}
QWEN3_TOWER = QWEN_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [1, 2]}


def seeing(text, tower, **settings):
    return {"text_config": text, "vision_config": tower} | settings


LLAMA = DECODER | {"model_type": "llama"}
MODELS = {
    "llama": ("LlamaForCausalLM", "sentencepiece", DECODER | {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": ("LlamaForCausalLM", "sentencepiece-json", DECODER | rope("linear", factor=4.0)),
    "llama3": (
        "LlamaForCausalLM",
        "llama-bpe",
        DECODER | rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT) | {"tie_word_embeddings": True},
    ),
    "mistral": ("MistralForCausalLM", "tekken", WIDE_HEADS),
    "mixtral": ("MixtralForCausalLM", "sentencepiece", DECODER | {"num_local_experts": 4}),
    "mistral3": ("Mistral3ForConditionalGeneration", "tekken", seeing(WIDE_HEADS | {"model_type": "mistral"}, TOWER | {"model_type": "pixtral"})),
    "ministral3": (
        "Ministral3ForCausalLM",
        "tekken",
        WIDE_HEADS | rope("yarn", factor=32.0, original_max_position_embeddings=32, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1),
    ),
    "qwen2": ("Qwen2ForCausalLM", "qwen2", DECODER | rope("yarn", **SHORT)),
    "qwen2-yarn-factor": ("Qwen2ForCausalLM", "qwen2", DECODER | rope("yarn", attention_factor=0.8, **SHORT)),
    "qwen3": ("Qwen3ForCausalLM", "qwen2", WIDE_HEADS | rope() | {"tie_word_embeddings": True}),
    "qwen2moe": ("Qwen2MoeForCausalLM", "qwen2", DECODER | EXPERTS | {"shared_expert_intermediate_size": 48}),
    "qwen3moe": ("Qwen3MoeForCausalLM", "qwen2", WIDE_HEADS | EXPERTS | {"norm_topk_prob": True}),
    "qwen35": ("Qwen3_5ForConditionalGeneration", "qwen35", seeing(DELTA_NET, QWEN_TOWER | {"num_position_embeddings": 16})),
    "qwen35moe": ("Qwen3_5MoeForCausalLM", "qwen35", DELTA_NET | EXPERTS | {"mtp_num_hidden_layers": 1, "shared_expert_intermediate_size": 48}),
    "qwen2vl": ("Qwen2VLForConditionalGeneration", "qwen2", seeing(QWEN2_VL, {"depth": 2, "embed_dim": 32, "hidden_size": 64, "num_heads": 2})),
    "qwen2.5vl": ("Qwen2_5_VLForConditionalGeneration", "qwen2", seeing(QWEN2_VL, QWEN_TOWER | {"fullatt_block_indexes": [1, 3]})),
    "qwen3vl": ("Qwen3VLForConditionalGeneration", "qwen2", seeing(QWEN3_VL, QWEN3_TOWER)),
    "qwen3vlmoe": ("Qwen3VLMoeForConditionalGeneration", "qwen2", seeing(QWEN3_VL | EXPERTS, QWEN3_TOWER)),
    "gpt2": ("GPT2LMHeadModel", "gpt-2", SIZES | {"n_embd": 64, "n_inner": 96, "n_layer": 2, "n_head": 4, "n_ctx": 1024}),
    "command-r": ("CohereForCausalLM", "smollm", DECODER),
    "command-r-plus": ("CohereForCausalLM", "smollm", DECODER | {"num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": ("Cohere2ForCausalLM", "smollm", DECODER | WINDOWED | {"rotary_pct": 1.0}),
    "gemma2": ("Gemma2ForCausalLM", "sentencepiece", GEMMA3 | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}),
    "gemma3-text": ("Gemma3ForCausalLM", "sentencepiece", GEMMA3),
    "gemma3": ("Gemma3ForConditionalGeneration", "sentencepiece", seeing(GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}, SIGLIP | {"vision_use_head": False}, mm_tokens_per_image=4)),
    "gemma4": ("Gemma4ForCausalLM", "gemma4", GEMMA4 | {"hidden_size_per_layer_input": 16, "num_hidden_layers": 12, "num_kv_shared_layers": 6, "use_double_wide_mlp": True}),
    "gemma4-moe": (
        "Gemma4ForCausalLM",
        "gemma4",
        GEMMA4 | {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    # llama.cpp looks for certain tokens in any model that is called phi3.
    "phi": ("Phi3ForCausalLM", "sentencepiece", DECODER),
    "phi4-mini": ("Phi3ForCausalLM", "gpt-4o", DECODER | LONG_ROPE | {"original_max_position_embeddings": 256, "tie_word_embeddings": True}),
    "gpt-oss": ("GptOssForCausalLM", "gpt-4o", WIDE_HEADS | WINDOWED | rope("yarn", truncate=True, **SHORT) | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "deepseek2": ("DeepseekV2ForCausalLM", "gpt-2", LATENT | ROUTED | {"q_lora_rank": None, "num_hidden_layers": 27, "n_shared_experts": 2}),
    "deepseek3": ("DeepseekV3ForCausalLM", "gpt-2", LATENT | GROUPED | rope("yarn", mscale=1.0, mscale_all_dim=1.0, **SHORT) | {"q_lora_rank": 48}),
    "glm4moe": ("Glm4MoeForCausalLM", "llama-bpe", WIDE_HEADS | GROUPED | {"use_qk_norm": True, "attention_bias": True, "n_group": 1, "topk_group": 1}),
    "bert": ("BertForMaskedLM", "wordpiece", DECODER | {"pad_token_id": 0}),
    "llava-clip": ("LlavaForConditionalGeneration", "sentencepiece", seeing(LLAMA, CLIP)),
    "llava-siglip": ("LlavaForConditionalGeneration", "llama-bpe", seeing(LLAMA, SIGLIP, vision_feature_select_strategy="full")),
    "smolvlm": ("Idefics3ForConditionalGeneration", "smollm", seeing(LLAMA | {"architectures": ["VLlama3ForCausalLM"]}, TOWER, scale_factor=2, pad_token_id=1)),
}
