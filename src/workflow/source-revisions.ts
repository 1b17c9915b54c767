/**
 * A message is decoded by the settings under which it arrived. Its journal entry names its source's revision, and the
 * plan keeps the settings of each revision whose messages may still wait in the journal.
 */

import { isDeepStrictEqual } from 'node:util';
import { fileSettingOf, isPosted, traitsOf } from './connectors.js';
import type { Plan } from './plan.js';
import type { SourceSpec, WorkflowSpec } from './spec.js';

/** An entry has one byte for the revision, so the numbers go round. */
export const REVISIONS = 256;

/** None of them can hold a credential. */
const DECODING_KEYS = [
  'type',
  'format',
  'traits',
  'profile',
  'assemble',
  'fields',
  'schema',
  'protoDefaults',
  'time',
  'timezone',
  'dateOrder',
  'decimal',
  'maxAhead',
];

export type SourceHistory = Pick<Plan, 'sourceRevisions' | 'earlierSources'>;

export function revisionOf({ sourceRevisions }: SourceHistory, id: number): number {
  return sourceRevisions?.[id] ?? 0;
}

export const nextRevision = (revision: number): number => (revision + 1) % REVISIONS;

export function sourcesOf(plan: Plan): { id: number; revision: number; name: string; spec: SourceSpec }[] {
  return Object.entries(plan.spec.sources).map(([name, spec]) => {
    const id = plan.ids[name];
    return { id, revision: revisionOf(plan, id), name, spec };
  });
}

/** Whether some of the source's records, if only those that wait in the journal, are parts to be assembled. */
export function hasParts({ spec, earlierSources = [] }: Plan, source: string): boolean {
  const earlier = earlierSources.filter(({ name }) => name === source).map(({ settings }) => settings);
  return [spec.sources[source], ...earlier].some(({ assemble }) => assemble);
}

/** The ids under which the journal may hold messages, though no source of the plan has them. */
export function formerSourceIds({ ids, earlierSources = [] }: Plan): number[] {
  const present = Object.values(ids);
  return [...new Set(earlierSources.map(({ id }) => id))].filter((id) => !present.includes(id));
}

/** By the name of each source that `after` lacks, the new source that reads the same feed or stands where it stood. */
export function successorsOf(before: WorkflowSpec, after: WorkflowSpec): Map<string, string> {
  const added = new Set(Object.keys(after.sources).filter((name) => !Object.hasOwn(before.sources, name)));
  const readers = { ...after.services, ...after.sinks };
  const standsFor = (name: string, gone: string): boolean =>
    Object.entries({ ...before.services, ...before.sinks }).some(([reader, { from }]) =>
      from.some(({ node }, at) => node === gone && readers[reader]?.from[at]?.node === name),
    );
  const successors = new Map<string, string>();
  for (const [gone, source] of Object.entries(before.sources)) {
    if (Object.hasOwn(after.sources, gone)) continue;
    // Only its name tells one HTTP source from another.
    const sameFeed = (name: string): boolean => !isPosted(source) && isDeepStrictEqual(source, after.sources[name]);
    const successor = [...added].find(sameFeed) ?? [...added].find((name) => standsFor(name, gone));
    if (successor === undefined) continue;
    successors.set(gone, successor);
    added.delete(successor);
  }
  return successors;
}

/** What `next` must know of its sources' past. Revisions replaced before `decodedUntil` have no message left. */
export function nextSourceHistory(
  previous: Plan,
  next: Pick<Plan, 'spec' | 'ids'>,
  now: number,
  decodedUntil = -Infinity,
): SourceHistory {
  const successors = successorsOf(previous.spec, next.spec);
  const successorOf = (name: string): string => successors.get(name) ?? name;
  const sourceRevisions: Record<number, number> = {};
  let earlierSources = (previous.earlierSources ?? [])
    .filter(({ replacedAt }) => replacedAt >= decodedUntil)
    .map((earlier) => ({ ...earlier, name: successorOf(earlier.name) }));
  for (const [oldName, source] of Object.entries(previous.spec.sources)) {
    const [id, name] = [previous.ids[oldName], successorOf(oldName)];
    const [revision, settings] = [revisionOf(previous, id), decodingSettings(source)];
    const stays = next.ids[name] === id;
    if (stays && isDeepStrictEqual(settings, decodingSettings(next.spec.sources[name]))) {
      sourceRevisions[id] = revision;
      continue;
    }
    if (stays) sourceRevisions[id] = nextRevision(revision);
    earlierSources = earlierSources.filter((earlier) => earlier.id !== id || earlier.revision !== sourceRevisions[id]);
    earlierSources.push({ id, revision, name, settings, replacedAt: now });
  }
  return { sourceRevisions, earlierSources };
}

function decodingSettings(source: SourceSpec): SourceSpec {
  const { topics, keyField } = traitsOf('sources', source);
  const keys = [...DECODING_KEYS, topics, keyField, fileSettingOf('sources', source)];
  return Object.fromEntries(Object.entries(source).filter(([key]) => keys.includes(key))) as SourceSpec;
}
