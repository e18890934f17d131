// One stage: the matrices that share an input get their damping and their factor, and are written.
import { picked, sliced, type View } from '../../checkpoint/view.ts';
import type { Measures } from '../../encoders/encoder.ts';
import { kindOf, type PlainEncoding, type SteeredEncoding } from '../../encoders/index.ts';
import type { Guide } from '../../encoders/steered.ts';
import type { StagedMatrix, Staging } from '../../engine/staging.ts';
import { type Factor, factorize, heaviestLast } from '../../methods/factor.ts';
import { dampingOf, type Hessian } from '../../methods/hessian.ts';
import { type Desk, turnHessian } from '../../methods/rotation.ts';
import { modelError } from '../../runtime/errors.ts';
import { range } from '../../runtime/sizes.ts';
import { prepareQuip } from './quip-stage.ts';

/** One matrix of a planned tensor. The pulls have its shape, and `view` is the whole tensor's. */
export interface Subject {
  name: string;
  index: number;
  view: View;
  firstRow: number;
  rows: number;
  encoding: SteeredEncoding;
  /** It is the embedding too, where no input makes up for an error. */
  isTied?: boolean;
  pull?: View | undefined;
  heldOutPull?: View | undefined;
}

export interface Workshop extends Desk {
  staging: Staging;
  /** The floats that the device has to spare. */
  spare: number;
  /** The share of the diagonal that is added to it, if the user has fixed that. */
  damping: number | undefined;
}

/** Of what a matrix's output lacks, the share that it makes up for. All of it would fit the calibration text too well. */
const DRIFT = 0.5;
const DAMPINGS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10];
/** More damping carries over better to other kinds of text, so it wins unless it costs this share of the plain error. */
const DAMPING_ALLOWANCE = 0.01;
/** A higher floor keeps a tied table's errors even, since as the embedding it meets no Hessian. */
const TIED_FLOOR = 0.3;
const SAMPLE_ROWS = 64;

/** For when there are no held-out tokens to choose by. */
const usualDamping = ({ diagonal, tokens }: Hessian) => 0.02 + (1.5 * diagonal.length) / tokens;

class Stage {
  readonly #shop: Workshop;
  readonly #hessian: Hessian;
  readonly #heldOut: Hessian | undefined;
  readonly #factors = new Map<string, Factor | undefined>();

  constructor(shop: Workshop, hessian: Hessian, heldOut: Hessian | undefined) {
    [this.#shop, this.#hessian, this.#heldOut] = [shop, hessian, heldOut];
  }

  async #factor(share: number, rotation: number, { isTied }: Subject): Promise<Factor | undefined> {
    const key = `${share} ${rotation}`;
    if (this.#factors.has(key)) return this.#factors.get(key);
    const [shop, hessian] = [this.#shop, this.#hessian];
    const damping = dampingOf(hessian, share, isTied ? TIED_FLOOR : undefined);
    const turn = (values: number, rows: number) =>
      shop.kernels.exports.rotateRuns(values, rows * damping.length, rotation, 0);
    const rotated = rotation ? turnHessian(shop, hessian, damping, turn, 'rotated') : undefined;
    const factor = await factorize(shop, rotated ?? hessian, {
      order: heaviestLast((rotated ?? hessian).diagonal),
      ...(rotated ? {} : { damping }),
      name: `factor-${this.#factors.size}`,
      spare: shop.spare,
    });
    this.#factors.set(key, factor);
    return factor;
  }

  #withImportance(inner: PlainEncoding): PlainEncoding {
    return inner.kind === 'blocks' ? { ...inner, importance: { values: this.#hessian.diagonal } } : inner;
  }

  #guide({ firstRow, pull, heldOutPull }: Pick<Subject, 'firstRow' | 'pull' | 'heldOutPull'>, factor: Factor): Guide {
    return {
      firstRow,
      factor,
      drift: DRIFT,
      pull,
      heldOut: this.#heldOut && { hessian: this.#heldOut.panels, pull: heldOutPull },
    };
  }

  /** Walks from the usual damping to the best, judged by rounding some rows and trying them on the held-out tokens. */
  async #chooseDamping(subject: Subject): Promise<number> {
    const { staging, damping } = this.#shop;
    const { view, firstRow, rows, encoding } = subject;
    const usual = usualDamping(this.#hessian);
    if (damping !== undefined || !this.#heldOut || view.columns % 32 !== 0) return damping ?? usual;
    const picks = range(Math.min(rows, SAMPLE_ROWS)).map((at, _, { length }) =>
      Math.floor(((at + 0.5) * rows) / length),
    );
    const some = (of: View | undefined) => of && picked(of, rows, picks);
    const sample = { firstRow: 0, pull: some(subject.pull), heldOutPull: some(subject.heldOutPull) };
    const weights = picked(sliced(view, firstRow, rows), rows, picks);
    // The other encodings are made for whole tensors, and a plain grid wants about the same damping.
    const inner = this.#withImportance(
      encoding.inner.kind === 'blocks' ? encoding.inner : { kind: 'blocks', type: 'Q4_0', copies: false },
    );
    const scoreOf = async (rung: number) => {
      const factor = DAMPINGS[rung] && (await this.#factor(DAMPINGS[rung], 0, subject));
      if (!factor) return Number.POSITIVE_INFINITY;
      const { steeredLoss = 0, plainEnergy = 0 } = await staging.sample(weights, {
        ...encoding,
        inner,
        guide: this.#guide(sample, factor),
      });
      return steeredLoss / plainEnergy - DAMPING_ALLOWANCE * rung;
    };
    const start = DAMPINGS.findLastIndex((share) => share <= 2 * usual);
    let [best, least] = [start, await scoreOf(start)];
    for (const step of [1, -1]) {
      for (let score = await scoreOf(best + step); score < least; score = await scoreOf(best + step))
        [best, least] = [best + step, score];
      if (best !== start) break;
    }
    return DAMPINGS[best] as number;
  }

  /** Rounding errors can leave a Hessian short of positive definite, and then it gets more damping still. */
  async prepare(subject: Subject): Promise<StagedMatrix & { damping: number }> {
    const { index, firstRow, view, encoding } = subject;
    const inner = this.#withImportance(encoding.inner);
    const rotation = kindOf(inner).steering?.(inner, view)?.rotation ?? 0;
    const chosen = await this.#chooseDamping(subject);
    for (const damping of [chosen, ...DAMPINGS.filter((share) => share > chosen)]) {
      if (inner.kind === 'quip') {
        const prepared = await prepareQuip(this.#shop, subject, inner, this.#hessian, { damping, drift: DRIFT });
        if (prepared) return { ...prepared, damping };
        continue;
      }
      const factor = await this.#factor(damping, rotation, subject);
      if (factor)
        return {
          index,
          firstRow,
          view,
          damping,
          encoding: { ...encoding, inner, guide: this.#guide(subject, factor) },
        };
    }
    throw modelError(
      `The Hessian for ${subject.name} is not one: no damping makes it positive definite. Compute it again.`,
    );
  }
}

/** Returns each subject's measures, with its damping. Without a Hessian, as for an expert that no token chose, they round plainly. */
export async function roundStage(
  shop: Workshop,
  subjects: readonly Subject[],
  hessian: Hessian | undefined,
  heldOut?: Hessian,
): Promise<Measures[]> {
  if (!hessian) return shop.staging.fill(subjects);
  const stage = new Stage(shop, hessian, heldOut);
  const matrices = [];
  for (const subject of subjects) matrices.push(await stage.prepare(subject));
  const measures = await shop.staging.fill(matrices);
  return matrices.map(({ damping }, at) => ({ ...measures[at], damping }));
}
