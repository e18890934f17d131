// The modules that sdnq leaves alone by default, because they are small and delicate.
import type { ModuleMap } from '../../models/modules/module-map.ts';

const GENERIC = `.time_embed .context_embedder .condition_embedder .x_embedder .t_embedder .timestep_embedder
  .target_timestep_embedder .y_embedder .proj_in .emb_in .txt_in .img_in .vid_in .proj_out .norm_out .emb_out .txt_out
  .img_out .vid_out .final_layer multi_modal_projector time_text_embed patch_embedding patch_embed patch_emb lm_head wte`;

/** Class names, with 2D and 3D short for Transformer2DModel and Transformer3DModel. */
const BY_CLASS: Record<string, string> = {
  'Flux2D LongCatImage2D':
    'single_transformer_blocks.0.norm.linear.weight time_text_embed time_embed context_embedder x_embedder .proj_out norm_out',
  Flux22D: `double_stream_modulation_img double_stream_modulation_txt single_stream_modulation time_guidance_embed
    context_embedder x_embedder .proj_out norm_out`,
  Chroma2D: 'distilled_guidance_layer time_text_embed context_embedder x_embedder .proj_out norm_out',
  QwenImage2D: 'transformer_blocks.0.img_mod.1.weight time_text_embed txt_in img_in proj_out norm_out',
  'Wan3D ChronoEdit3D': 'scale_shift_table patch_embedding condition_embedder proj_out norm_out',
  LongCatVideo3D: 'blocks.0.adaLN_modulation.1.weight x_embedder t_embedder y_embedder final_layer',
  LTX2Video3D: `audio_time_embed time_embed audio_caption_projection caption_projection proj_in audio_proj_in proj_out
    audio_proj_out av_cross_attn_audio_scale_shift av_cross_attn_audio_v2a_gate av_cross_attn_video_a2v_gate
    av_cross_attn_video_scale_shift`,
  Lumina22D: 'layers.0.norm1.linear.weight time_caption_embed x_embedder norm_out',
  ZImage2D: 'layers.0.adaLN_modulation.0.weight t_embedder cap_embedder siglip_embedder all_x_embedder all_final_layer',
  Ideogram42D: `layers.0.adaln_modulation.weight input_proj llm_cond_proj llm_cond_norm final_layer t_embedding adaln_proj
    embed_image_indicator`,
  Cosmos3D: 'transformer_blocks.0.norm* patch_embed time_embed norm_out proj_out crossattn_proj',
  GlmImage2D: `transformer_blocks.0.norm1.linear.weight image_projector glyph_projector prior_projector
    time_condition_embed norm_out proj_out`,
  GlmImageForConditionalGeneration: 'lm_head patch_embed embeddings embed_tokens vqmodel',
  HunyuanImage3ForCausalMM: `lm_head patch_embed time_embed time_embed_2 final_layer wte ln_f timestep_emb vae
    vision_aligner head post_layernorm embeddings`,
  Emu3ForCausalLM: 'lm_head vq_model tokenizer',
  'Gemma3nForCausalLM Gemma3nForConditionalGeneration':
    'lm_head correction_coefs prediction_coefs embedding_projection',
  Gemma4ForConditionalGeneration:
    'lm_head embed_audio embed_vision patch_embedder embed_tokens subsample_conv_projection output_proj',
  'MoondreamModel HfMoondream': 'lm_head region wte post_ln proj_mlp patch_emb pos_emb',
  'NaDiT NaDiTUpscaler': '.emb_in .txt_in .vid_in .emb_scale .vid_out .vid_out_norm .vid_out_ada',
  HiDreamO1Qwen3VLTransformer: 'lm_head embed_tokens x_embedder t_embedder1 final_layer2 patch_embed pos_embed',
};

export function defaultSkips({ className, surveyed }: ModuleMap): string[] {
  const short = className.replace(/Transformer([23]D)Model$/, '$1');
  const [, own] = Object.entries(BY_CLASS).find(([classes]) => classes.split(' ').includes(short)) ?? [];
  return own ? own.split(/\s+/) : [...GENERIC.split(/\s+/), ...(surveyed?.delicate ?? [])];
}
