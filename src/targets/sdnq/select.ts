// Which modules are quantized. The loader converts every module of a few classes that the skip list does
// not name, whatever the files hold, so each one that stays in floats must be accounted for.
import type { LayerKind } from '../../codecs/sdnq/layout.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import { listMatches, type SdnqConfig } from '../../formats/sdnq-config.ts';
import type { Module } from '../../models/modules/module-map.ts';
import { product } from '../../runtime/sizes.ts';
import type { Component } from '../../sources/component.ts';
import type { Weight } from '../../sources/weight.ts';
import { defaultSkips } from './default-skips.ts';

export interface Candidate {
  weight: Weight;
  module: Module;
  kind: LayerKind;
}

export interface Selection {
  candidates: Candidate[];
  /** Modules in floats that the loader would otherwise convert. */
  skipped: Module[];
  /** The names of those among them that could not be told. */
  unsure: string[];
}

export function convertedKind({ kind }: Module, recipe: SdnqConfig): LayerKind | undefined {
  if (kind === 'linear' || (kind === 'embedding' && recipe.quant_embedding)) return kind;
  return (kind === 'conv' || kind === 'convTranspose') && recipe.quant_conv ? kind : undefined;
}

export function selectModules({ weights, modules }: Component, recipe: SdnqConfig): Selection {
  // T5 casts its activations to the type of `wo`, so no recipe may pack that one.
  const kept = recipe.add_skip_keys ? modules.kept : modules.kept.filter((name) => name === 'wo');
  const skips = [...recipe.modules_to_not_convert, ...kept, ...(recipe.add_skip_keys ? defaultSkips(modules) : [])];
  const selection: Selection = { candidates: [], skipped: [], unsure: [] };
  for (const weight of weights.values()) {
    const { name, shape, type } = weight;
    if (!name.endsWith('.weight') || shape.length < 2) continue;
    const module = modules.describe(name, shape.length);
    const kind = convertedKind(module, recipe);
    const mightBeConverted = kind || (module.kind === undefined && (shape.length === 2 || recipe.quant_conv));
    if (!mightBeConverted && !module.isRebuilt) continue;
    const channels = shape[kind === 'convTranspose' ? 0 : 1] ?? 0;
    const isLarge =
      product(shape) >= Math.max(1, recipe.minimum_allowed_numel) && channels >= recipe.minimum_allowed_channel_size;
    const isWanted =
      isLarge &&
      !(module.isHead && module.kind !== 'embedding' && recipe.add_skip_keys) &&
      !listMatches(skips, module.spellings);
    const isFree = isPlainFloat(type) && !module.isRebuilt && !module.isTied;
    if (kind && isWanted && isFree) selection.candidates.push({ weight, module, kind });
    else selection.skipped.push(module);
    if (!kind && isWanted && isFree) selection.unsure.push(name);
  }
  return selection;
}
