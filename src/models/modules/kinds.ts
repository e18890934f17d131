import { MODELS, type ModuleKind, type SurveyedModel } from './survey.ts';

const KERNEL_KINDS = ['conv', 'convTranspose'];
/** A name speaks for itself when this many models use it, and nearly all of them for one kind. */
const ENOUGH_MODELS = 3;
const ENOUGH_SHARE = 0.97;

/** The last one or two names of a module's path, with layer numbers blanked, as the survey has them. */
const blanked = (path: string) => path.replace(/(?<![^.])\d+(?![^.])/g, '#');
const leafOf = (tail: string) => /[^.#]*(\.#)*$/.exec(tail)?.[0] ?? '';
const tailOf = (path: string) => /([^.#]+(\.#)*\.)?[^.#]*(\.#)*$/.exec(path)?.[0] ?? '';

type Votes = Map<string, ModuleKind[]>;

/** The kinds that these models use each tail for, and each leaf (keyed with a leading dot). */
function votesOf(models: Iterable<SurveyedModel>): Votes {
  const votes: Votes = new Map();
  for (const { kinds } of models) {
    for (const [kind, listed] of Object.entries(kinds)) {
      const tails = listed.split(' ');
      for (const key of new Set([...tails, ...tails.map((tail) => `.${leafOf(tail)}`)]))
        votes.getOrInsert(key, []).push(kind as ModuleKind);
    }
  }
  return votes;
}

let everyModel: Votes | undefined;

/** Tells a module's kind from its path: by what the model's own classes do, or else by what nearly all models do. */
export function kindFinder(own: SurveyedModel[]): (path: string, rank: number) => ModuleKind | undefined {
  const ownVotes = votesOf(own);
  return (path, rank) => {
    const tail = tailOf(blanked(path.slice(-200)));
    const ballots = (votes: Votes) =>
      [tail, `.${leafOf(tail)}`].map((key) =>
        (votes.get(key) ?? []).filter((kind) => kind === 'other' || KERNEL_KINDS.includes(kind) === rank > 2),
      );
    const local = ballots(ownVotes).find(({ length }) => length > 0);
    if (local) return new Set(local).size === 1 ? local[0] : undefined;
    everyModel ??= votesOf(MODELS.values());
    const general = ballots(everyModel).find(({ length }) => length >= ENOUGH_MODELS) ?? [];
    return [...Map.groupBy(general, (kind) => kind)].find(
      ([, { length }]) => length >= ENOUGH_SHARE * general.length,
    )?.[0];
  };
}
