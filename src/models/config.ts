import { z } from 'zod';
import { checkShape } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';

/** Far above any real width or context, and low enough for GGUF's 32-bit fields. */
export const count = z
  .int()
  .min(1)
  .max(2 ** 31 - 1);
/** The deepest real models have about 130 layers. */
export const layerCount = z.int().min(1).max(4096);

/** config.json. Each part of a model reads the fields that it needs, through its own schema. */
export class Config {
  readonly location: string;
  readonly #fields: Record<string, unknown>;

  /** It is the text side of a larger model's config. */
  readonly isInner: boolean;

  constructor(fields: Record<string, unknown>, location: string, isInner = false) {
    this.isInner = isInner;
    // Python writes None for a field that is left at its default.
    this.#fields = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
    this.location = location;
  }

  read<Shape extends z.ZodRawShape>(shape: Shape): z.infer<z.ZodObject<Shape>> {
    return checkShape(this.#fields, z.object(shape), this.location);
  }

  withDefaults(defaults: Record<string, unknown>): Config {
    return new Config({ ...defaults, ...this.#fields }, this.location, this.isInner);
  }

  /** The config under a key, which is empty if there is none. */
  inner(key: string): Config {
    return new Config(
      this.read({ [key]: z.record(z.string(), z.unknown()).default({}) })[key] ?? {},
      `${this.location} (${key})`,
    );
  }

  /** `text_config` laid over the rest. */
  textSide(): Config {
    if (!this.#fields.text_config) return this;
    return new Config({ ...this.#fields, ...this.inner('text_config').#fields }, this.location, true);
  }

  /** For a setting that llama.cpp has built in. `usual` is what transformers takes if the config is silent. */
  require<T>(field: string, expected: T, usual: T): void {
    const found = this.#fields[field] ?? usual;
    if (found !== expected) throw this.unsupported(field, found, JSON.stringify(expected));
  }

  /** The error for a setting that the output cannot express. */
  unsupported(field: string, found: unknown, expected: string): Error {
    return modelError(
      `${this.location}: "${field}" is ${JSON.stringify(found)}, but llama.cpp runs this family only with ${expected}.`,
    );
  }
}
