/**
 * Splits an output among the readers that each take a share of it. Keys are hashed into slots, and each reader owns
 * some ranges of them. It keeps those while other readers come and go, so its keys stay with it.
 */

import { edgesOf, inputName, outputName, percent, SLOTS, slotsOf } from './graph.js';
import type { Partition, Partitions, Plan, SlotRange } from './plan.js';
import type { EdgeSpec, WorkflowSpec } from './spec.js';

interface Claim {
  key: string;
  reader: string;
  edge: EdgeSpec;
}

export function partitionKey(reader: string, edge: EdgeSpec): string {
  return `${reader} ${outputName(edge)}`;
}

/** The graph must be sound: no output is shared out beyond the whole. */
export function nextPartitions(previous: Plan | undefined, spec: WorkflowSpec): Partitions {
  const claims = claimsOf(spec);
  const held = previous?.partitions ?? {};
  const vanished = (previous ? claimsOf(previous.spec) : []).filter(
    (old) => !claims.some(({ key }) => key === old.key),
  );
  // A rerouted edge keeps its keys, and so does one that replaces another.
  const inherited = ({ reader, edge }: Claim): Partition | undefined => {
    const rerouted = vanished.find((old) => old.reader === reader && inputName(old.edge) === inputName(edge));
    const replaced = vanished.find((old) => outputName(old.edge) === outputName(edge) && old.edge.share === edge.share);
    const donor = rerouted ?? replaced;
    return donor && held[donor.key];
  };

  const partitions: Partitions = {};
  for (const output of new Set(claims.map(({ edge }) => outputName(edge)))) {
    const siblings = claims
      .filter(({ edge }) => outputName(edge) === output)
      .sort((a, b) => Number(b.key in held) - Number(a.key in held));
    const wishes = siblings.map((claim) => held[claim.key] ?? inherited(claim));
    const salt = wishes.find(Boolean)?.salt ?? output;
    let free: SlotRange[] = [[0, SLOTS]];
    const take = (among: SlotRange[], count: number): SlotRange[] => {
      const taken = first(without(among, without(among, free)), count);
      free = without(free, taken);
      return taken;
    };
    const kept = siblings.map(({ edge }, at) =>
      take(wishes[at]?.salt === salt ? wishes[at].ranges : [], slotsOf(edge)),
    );
    for (const [at, { key, edge }] of siblings.entries()) {
      partitions[key] = { salt, ranges: [...kept[at], ...take(free, slotsOf(edge) - sizeOf(kept[at]))] };
    }
  }
  return partitions;
}

/** A line for each output of which a part reaches no reader in `after`, unless that was so `before`. */
export function untakenShares(before: WorkflowSpec, after: WorkflowSpec): string[] {
  const linesOf = (spec: WorkflowSpec): string[] => {
    const left = new Map<string, number>();
    for (const { edge } of edgesOf(spec))
      left.set(outputName(edge), (left.get(outputName(edge)) ?? SLOTS) - slotsOf(edge));
    return [...left]
      .filter(([, slots]) => slots > 0)
      .map(([output, slots]) => `${output}: ${percent(slots / SLOTS)} goes to no reader, and is counted as skipped`);
  };
  const known = linesOf(before);
  return linesOf(after).filter((line) => !known.includes(line));
}

function claimsOf(spec: WorkflowSpec): Claim[] {
  return edgesOf(spec)
    .filter(({ edge }) => edge.share !== undefined)
    .map(({ reader, edge }) => ({ key: partitionKey(reader, edge), reader, edge }));
}

function sizeOf(ranges: SlotRange[]): number {
  return ranges.reduce((size, [start, end]) => size + end - start, 0);
}

function first(ranges: SlotRange[], count: number): SlotRange[] {
  const taken: SlotRange[] = [];
  for (const [start, end] of ranges) {
    const size = Math.min(end - start, count - sizeOf(taken));
    if (size > 0) taken.push([start, start + size]);
  }
  return taken;
}

function without(ranges: SlotRange[], holes: SlotRange[]): SlotRange[] {
  const cut = (rest: SlotRange[], [from, to]: SlotRange): SlotRange[] =>
    rest
      .flatMap(([start, end]): SlotRange[] => [
        [start, Math.min(end, from)],
        [Math.max(start, to), end],
      ])
      .filter(([start, end]) => start < end);
  return holes.reduce(cut, ranges);
}
