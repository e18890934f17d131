// Tensors by layer and role, from their names alone, so that any family in any format has a map.
import { type Role, roleOf } from '../checkpoint/names.ts';

/** Layers that are built alike, such as a model's blocks or its vision tower's. */
export interface Stack<Tensor> {
  /** What its tensors' names start with, as in `blk.*`. */
  name: string;
  roles: string[];
  /** A cell for each role. It holds all the experts' tensors, or none where the layer lacks the role. */
  layers: { name: string; cells: Tensor[][] }[];
}

const EXPERT = /(?<=(^|\.)experts\.(expert_)?)\d+(?=\.)/g;
/** A name's first number is a layer's. So is one after a plural, as in `attentions.1`, but not that of `to_out.0`. */
const LAYERED = /^((?:[^.]*\.)*?\d+\.(?:(?:[^.]*\.)*?[^.]*s\.\d+\.)*)(.+)$/s;
const NUMBER = /(?<![^.])\d+(?![^.])/g;
/** Names that give more roles than this do not form a grid. */
const MOST_ROLES = 64;
const ROLE_ORDER: Role[] = ['attention', 'feed-forward', 'experts'];

const { compare } = new Intl.Collator('en', { numeric: true });

function placeOf(name: string) {
  const [, start, role] = LAYERED.exec(name.replace(EXPERT, '*')) ?? [];
  if (start === undefined || role === undefined) return undefined;
  return {
    stack: start.slice(0, -1).replace(NUMBER, '*'),
    layer: (start.match(NUMBER) ?? []).join('.'),
    role: role.replace(/\.weight$/, ''),
  };
}

function rankOf(role: string): number {
  const rank = ROLE_ORDER.indexOf(roleOf(`.${role}.`));
  return rank < 0 ? ROLE_ORDER.length : rank;
}

/** The stacks, and the tensors that lie in none. */
export function layOut<Tensor extends { name: string }>(tensors: readonly Tensor[]) {
  const placed = tensors.flatMap((tensor) => {
    const place = placeOf(tensor.name);
    return place ? { ...place, tensor } : [];
  });
  const stacks = [...Map.groupBy(placed, ({ stack }) => stack)].flatMap(([name, members]): Stack<Tensor> | [] => {
    const roles = [...new Set(members.map(({ role }) => role))];
    if (roles.length > MOST_ROLES) return [];
    roles.sort((a, b) => rankOf(a) - rankOf(b) || compare(a, b));
    const layers = [...Map.groupBy(members, ({ layer }) => layer)].map(([layer, own]) => {
      const byRole = Map.groupBy(own, ({ role }) => role);
      return { name: layer, cells: roles.map((role) => byRole.get(role)?.map(({ tensor }) => tensor) ?? []) };
    });
    return { name, roles, layers: layers.sort((a, b) => compare(a.name, b.name)) };
  });
  const inStacks = new Set(stacks.flatMap(({ layers }) => layers.flatMap(({ cells }) => cells.flat())));
  return {
    stacks: stacks.sort((a, b) => compare(a.name, b.name)),
    others: tensors.filter((tensor) => !inStacks.has(tensor)),
  };
}
