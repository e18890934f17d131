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

  constructor(fields: Record<string, unknown>, location: string) {
    // Python writes None for a field that is left at its default.
    this.#fields = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
    this.location = location;
  }

  read<Shape extends z.ZodRawShape>(shape: Shape): z.infer<z.ZodObject<Shape>> {
    return checkShape(this.#fields, z.object(shape), this.location);
  }

  /** The error for a setting that the output cannot express. */
  unsupported(field: string, found: unknown, expected: string): Error {
    return modelError(
      `${this.location}: "${field}" is ${JSON.stringify(found)}, but llama.cpp runs this family only with ${expected}.`,
    );
  }
}
