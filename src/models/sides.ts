import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Weights } from '../sources/weight.ts';

const WRAPPERS = /^((model|language_model|text_model)\.)+/;
const TOWERS = /^((vision_tower|vision_model|visual)\.)+/;
const OTHER_SENSES = /^(multi_modal_projector|connector|embed_vision|embed_audio|audio_tower)\./;

/**
 * A checkpoint's weights as those of the text model and those of any tower and projector, by their names
 * without prefixes. Each release of transformers nests these in its own way.
 */
export function splitSides(weights: Weights, prefix: string | undefined, label: string, context: Context) {
  const sides: { text: Weights; vision: Weights } = { text: new Map(), vision: new Map() };
  const misplaced: string[] = [];
  for (const [name, weight] of weights) {
    const inner = prefix && name.startsWith(prefix) ? name.slice(prefix.length) : name.replace(WRAPPERS, '');
    const bare = inner.replace(TOWERS, '');
    const side = bare !== inner || OTHER_SENSES.test(bare) ? sides.vision : sides.text;
    if (side === sides.vision && name.includes('language_model.')) misplaced.push(name);
    const first = side.getOrInsert(bare, weight);
    if (first !== weight) throw modelError(`${label} holds both ${first.name} and ${name}. Keep one of them.`);
  }
  if (misplaced.length > 0)
    notify(
      context,
      `The vision tower was saved under the language model's prefix (${listOf(misplaced, 1)}), and is read as if it were not.`,
    );
  return sides;
}
