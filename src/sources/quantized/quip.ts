import { z } from 'zod';
import { bytesView, derived, reshaped, sliced, type View } from '../../checkpoint/view.ts';
import { CODEBOOKS, MODULES, TILE_COLUMNS, TILE_ROWS } from '../../codecs/quip/codebooks.ts';
import { factorOf } from '../../codecs/quip/hadamard.ts';
import { checkShape } from '../../io/text.ts';
import { modelError } from '../../runtime/errors.ts';
import { product } from '../../runtime/sizes.ts';
import { numbersOf, weightOf } from '../weight.ts';
import { mismatch, type Scheme } from './scheme.ts';

const SETTINGS = z.object({
  codebook: z.string(),
  codebook_version: z.int().default(0),
  model_version: z.int().default(0),
  lora_rank: z.int().default(0),
  resid_scale_override: z.number().default(-1),
});

/** quip-sharp's published layout. Its scales stay views, so that reading it needs no values. */
export const quip: Scheme = (pile) => {
  const settings = checkShape(pile.settings, SETTINGS, pile.location);
  const [key, codebook] = Object.entries(CODEBOOKS).find(([, { name }]) => name === settings.codebook) ?? [];
  if (codebook?.version !== settings.codebook_version || settings.model_version !== 1 || settings.lora_rank > 0)
    throw modelError(
      `${pile.location} describes a QuIP# layout that cannot be read: ${settings.codebook} version ${settings.codebook_version}, model version ${settings.model_version}, rank ${settings.lora_rank}. ` +
        "The E8P12 codebooks in quip-sharp's last layout can. Start from the original model.",
    );
  const bits = Number(key);
  const residualScale = settings.resid_scale_override > 0 ? settings.resid_scale_override : codebook.residualScale;
  const { num_attention_heads: heads, num_key_value_heads: keyHeads = heads } = pile.config;

  return pile.namesEnding('.Qidxs').flatMap((path) => {
    const codes = pile.need(`${path}.Qidxs`);
    const [rows = 0, words = 0] = codes.shape;
    const columns = (64 * words) / bits;
    const [module = '', parts = []] = Object.entries(MODULES).find(([name]) => path.endsWith(name)) ?? [];
    const shares = parts.length === 3 ? [heads, keyHeads, keyHeads].map(Number) : parts.map(() => 1);
    const unit = rows / shares.reduce((total, share) => total + share, 0);
    const fits =
      Number.isInteger(unit) &&
      rows % TILE_ROWS === 0 &&
      columns % TILE_COLUMNS === 0 &&
      factorOf(rows) &&
      factorOf(columns);
    if (codes.type !== 'I64' || codes.shape.length !== 2 || !fits)
      throw mismatch(codes, 'an I64 matrix of a Llama module whose sides QuIP# can rotate');
    const vector = (name: string, count: number, columns: number): View => {
      const tensor = pile.need(`${path}.${name}`);
      if (product(tensor.shape) !== count) throw mismatch(tensor, `${count} values`);
      return reshaped(numbersOf(tensor), columns);
    };
    const times = (of: View, scales: View) =>
      derived('scaled', of, { scales, block: [of.rows / scales.rows, columns] });
    pile.take(`${path}.codebook_id`);
    const rotated: View = { kind: 'quip', rows, columns, of: bytesView(codes), bits, residualScale };
    let whole = derived('byColumns', rotated, { factors: vector('SU', columns, columns), divides: false });
    if (pile.tensors.has(`${path}.scaleWH`))
      whole = derived('byColumns', whole, { factors: vector('scaleWH', columns, columns), divides: true });
    whole = times(times(whole, vector('SV', rows, 1)), vector('Wscale', 1, 1));
    const fuseScales = parts.length > 1 ? vector('fuse_scales', parts.length, 1) : undefined;
    let top = 0;
    return parts.map((part, at) => {
      const own = sliced(whole, top, unit * (shares[at] as number));
      top += own.rows;
      return weightOf(
        `${path.slice(0, -module.length)}${part}.weight`,
        [own.rows, columns],
        fuseScales ? times(own, sliced(fuseScales, at, 1)) : own,
        pile.type,
      );
    });
  });
};
