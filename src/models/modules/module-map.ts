import { kindFinder } from './kinds.ts';
import { keyRenamer } from './renames.ts';
import { MODELS, type ModuleKind, type SurveyedModel } from './survey.ts';

type Fields = Record<string, unknown>;

export interface Module {
  spellings: string[];
  /** Undefined when it cannot be told. */
  kind: ModuleKind | undefined;
  /** The loader splits, fuses or permutes its weight, or would not bring other keys along. */
  isRebuilt: boolean;
  isTied: boolean;
  /** It sits on top of the base model and has no bias, which is the kind of head that sdnq spares. */
  isHead: boolean;
}

const text = (value: unknown) => (typeof value === 'string' ? value : '');

function modelTypesIn(config: unknown, depth = 0): string[] {
  if (!(config instanceof Object) || Array.isArray(config) || depth > 4) return [];
  return [
    text((config as Fields).model_type),
    ...Object.values(config).flatMap((inner) => modelTypesIn(inner, depth + 1)),
  ];
}

/** diffusers still loads attention blocks that were saved under their old names. */
const OLD_ATTENTION: Record<string, string> = { query: 'to_q', key: 'to_k', value: 'to_v', proj_attn: 'to_out.0' };

/** What the weights of a transformers or diffusers model belong to, told from its config and their names. */
export class ModuleMap {
  readonly className: string;
  readonly library: 'transformers' | 'diffusers';
  /** Undefined for a model that the survey does not have, or that brings its own code. */
  readonly surveyed: SurveyedModel | undefined;
  /** Modules that any of the model's parts keeps in f32. */
  readonly kept: string[];
  /** Whether the config leaves the output head shared with the embedding. */
  readonly tiesHead: boolean;
  readonly #rename: ReturnType<typeof keyRenamer>;
  readonly #kindOf: ReturnType<typeof kindFinder>;
  readonly #tied: RegExp[];
  readonly #isEncoderDecoder: boolean;
  readonly #keys: ReadonlySet<string>;
  #loadedKeys: Set<string> | undefined;

  constructor(config: Fields, keys: Iterable<string>) {
    const modelType = text(config.model_type);
    this.library = config._class_name ? 'diffusers' : 'transformers';
    const listed = Array.isArray(config.architectures) ? config.architectures[0] : undefined;
    this.className = text(config._class_name) || text(listed) || (MODELS.get(modelType)?.base ?? '');
    const types = this.library === 'diffusers' ? [this.className] : modelTypesIn(config);
    const own = [...new Set(types)].flatMap((type) => MODELS.get(type) ?? []);
    this.surveyed = config.auto_map ? undefined : MODELS.get(types[0] ?? '');
    this.kept = own.flatMap(({ kept = [] }) => kept);
    this.#rename = keyRenamer(this.className, modelType, config);
    this.#kindOf = kindFinder(own);
    this.#tied = [...own.flatMap(({ tied = [] }) => tied), 'lm_head.weight'].map(
      (pattern) => new RegExp(`(^|\\.)${pattern}(\\.|$)`),
    );
    this.tiesHead =
      (config.tie_word_embeddings ?? (config.text_config as Fields | undefined)?.tie_word_embeddings) !== false;
    this.#isEncoderDecoder = config.is_encoder_decoder === true;
    this.#keys = new Set(keys);
  }

  /** Every name that a tensor may have once loaded, whichever class and release loads it. */
  spellingsOf(key: string): string[] {
    const { steps, reshapedInto } = this.#rename(key);
    const loaded = [steps.at(-1) as string, ...reshapedInto];
    return [
      ...new Set([
        ...steps,
        ...loaded,
        this.#currentName(key),
        ...loaded.flatMap((name) => this.#otherSideOfPrefix(name)),
      ]),
    ];
  }

  /** The names that the current release's loader matches its lists against. */
  loadedNames(key: string): string[] {
    const loaded = this.#currentName(this.#rename(key).steps.at(-1) as string);
    return [loaded, ...this.#otherSideOfPrefix(loaded)];
  }

  #currentName(key: string): string {
    return this.library === 'diffusers'
      ? key.replace(/(?<=\.)(query|key|value|proj_attn)(?=\.weight$)/, (old) => OLD_ATTENTION[old] ?? old)
      : key;
  }

  /** `key` ends in `.weight`, and its tensor has `rank` axes. */
  describe(key: string, rank: number): Module {
    const path = key.slice(0, -'.weight'.length);
    const { steps, reshapedInto } = this.#rename(key);
    const loaded = steps.at(-1) as string;
    const spellings = this.spellingsOf(key);
    const carriesScale = this.#rename(`${path}.scale`).steps.at(-1) === loaded.replace(/weight$/, 'scale');
    // nn.MultiheadAttention's output projection is a subclass of Linear, known by its siblings.
    const inAttention =
      path.endsWith('out_proj') &&
      ['in_proj_weight', 'q_proj_weight'].some((name) => this.#keys.has(path.replace(/out_proj$/, name)));
    const kind = inAttention ? 'other' : this.#kindOf(loaded.replace(/\.weight$/, ''), rank);
    const mayBeTied = spellings.some((name) => this.#tied.some((pattern) => pattern.test(name)));
    // Where the survey is silent, any embedding may be the one that a head shares.
    const sharedEmbedding =
      kind === 'embedding' && (this.#isEncoderDecoder ? mayBeTied : !this.surveyed && this.tiesHead);
    return {
      spellings,
      kind,
      isRebuilt: reshapedInto.length > 0 || !carriesScale || this.#currentName(key) !== key,
      isTied: (mayBeTied && this.tiesHead) || sharedEmbedding,
      isHead:
        this.library === 'transformers' &&
        this.className !== this.surveyed?.base &&
        loaded.split('.').length === 2 &&
        !this.#keys.has(`${path}.bias`),
    };
  }

  /** A class with a head adds the base model's prefix, and one without takes it off. */
  #otherSideOfPrefix(name: string): string[] {
    const prefix = this.surveyed?.prefix ?? (this.library === 'transformers' ? 'model' : '');
    if (!prefix) return [];
    const other = name.startsWith(`${prefix}.`) ? name.slice(prefix.length + 1) : `${prefix}.${name}`;
    this.#loadedKeys ??= new Set([...this.#keys].flatMap((key) => this.#rename(key).steps));
    return this.#loadedKeys.has(other) ? [] : [other];
  }
}
