// Facts about the models of transformers and diffusers, as scripts/survey_modules.py recorded them.
import type { LayerKind } from '../../codecs/sdnq/layout.ts';
import recorded from './survey.json' with { type: 'json' };

/** `transposedLinear` is GPT-2's Conv1D, and `other` any class that only looks like one of the rest. */
export type ModuleKind = LayerKind | 'transposedLinear' | 'other';

/** A pattern, its replacement, and whether the loader also splits, fuses or permutes what it matches. */
export type Rule = [pattern: string, replacement: string, reshapes?: boolean];
/** An inner model: its path, its class, its model type, and the config key that may swap it for another. */
export type Part = [path: string, className: string, modelType: string, configKey: string | null];

export interface SurveyedModel {
  /** The ends of the paths of each kind of module, with spaces between them. */
  kinds: Partial<Record<ModuleKind, string>>;
  /** The class without a head, and the path at which classes with one keep it. */
  base?: string;
  prefix?: string;
  parts?: Record<string, Part[]>;
  /** Weights that may be shared with another module. Some are regular expressions. */
  tied?: string[];
  /** Modules that the model keeps in f32, and those that diffusers keeps out of narrow types. */
  kept?: string[];
  delicate?: string[];
}

const survey = recorded as unknown as { models: Record<string, SurveyedModel>; rules: Record<string, Rule[]> };

/** By transformers' model type, or by diffusers' class. */
export const MODELS = new Map(Object.entries(survey.models));
/** How transformers renames keys as it loads them, by class or model type. */
export const RULES = new Map(Object.entries(survey.rules));
