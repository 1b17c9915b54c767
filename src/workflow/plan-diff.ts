/**
 * Tells a user what a change does: what differs between two plans, and what that means for replicas, state and
 * outboxes. It names settings but never shows their values, as those may be secret.
 */

import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Problem } from '../base/errors.js';
import { counted } from '../base/quantities.js';
import { findBranch } from './branches.js';
import { isView } from './connectors.js';
import { edgesOf, NODE_KINDS, outputName, percent, SECTIONS, SLOTS, sharedBy, slotsOf } from './graph.js';
import { type Branch, type Deployment, isBackfilled, type Plan, replicasOf } from './plan.js';
import { droppedOperators, quoted, reorderedKinds } from './plan-operators.js';
import { schedulingOf } from './scheduling.js';
import {
  type EdgeSpec,
  latencyOf,
  type ReplicaRange,
  type SchedulingSpec,
  type SinkSpec,
  type ViewSpec,
  type WorkflowSpec,
} from './spec.js';

/** What differs between two plans, a line each. */
export function diffPlans(before: Plan, after: Plan): string[] {
  const lines: string[] = [];
  if (!isDeepStrictEqual(before.spec.broker, after.spec.broker)) lines.push('change the embedded broker');
  if (latencyOf(before.spec) !== latencyOf(after.spec)) lines.push('new latency');
  const storage = changedKeys(before.spec.storage, after.spec.storage).map((key) =>
    key === 'syncInterval' || key === 'history' ? `new ${key}` : `new ${key} budget`,
  );
  if (storage.length > 0) lines.push(`storage: ${storage.join('; ')}`);
  const scheduling = schedulingChanges(schedulingOf(before.spec), schedulingOf(after.spec));
  if (scheduling.length > 0) lines.push(`scheduling: ${scheduling.join('; ')}`);
  for (const section of SECTIONS) {
    const [old, now] = [before.spec[section] ?? {}, after.spec[section] ?? {}] as Record<string, object>[];
    const kind = NODE_KINDS[section];
    for (const name of Object.keys(old)) if (!(name in now)) lines.push(`remove ${kind} ${name}`);
    for (const name of Object.keys(now)) {
      const { from } = now[name] as { from?: EdgeSpec[] };
      if (!(name in old)) {
        lines.push(`add ${kind} ${name}${from ? `, reading ${edgesText(from)}` : ''}`);
        continue;
      }
      const changes = settingChanges(old[name], now[name]);
      if (section === 'services') changes.unshift(...codeChanges(before, after, name));
      if (changes.length > 0) lines.push(`${kind} ${name}: ${changes.join('; ')}`);
    }
  }
  return lines.length > 0 ? lines : branchChanges(before, after);
}

function branchChanges(before: Plan, after: Plan): string[] {
  const isNew = ({ id }: Branch, other: Plan): boolean => !findBranch(other, id);
  const line = ({ members }: Branch, verb: string): string => `${verb} the branch of ${members.join(', ')}`;
  return [
    ...(before.branches ?? []).flatMap((branch) => (isNew(branch, after) ? line(branch, 'end') : [])),
    ...(after.branches ?? []).flatMap((branch) => (isNew(branch, before) ? line(branch, 'make') : [])),
  ];
}

export function edgeText(edge: EdgeSpec): string {
  const share = edge.share === undefined ? '' : ` (${percent(edge.share)} by ${sharedBy(edge)})`;
  return `${outputName(edge)}${edge.as === undefined ? '' : ` as ${edge.as}`}${share}`;
}

function edgesText(edges: EdgeSpec[]): string {
  return edges.map(edgeText).join(', ');
}

export function rangeText(range: ReplicaRange | undefined): string {
  if (!range) return 'auto';
  return range.min === range.max ? `${range.min}` : `${range.min} to ${range.max}`;
}

function codeChanges(before: Plan, after: Plan, name: string): string[] {
  const [old, now] = [before.deployments[name], after.deployments[name]];
  const changes: string[] = [];
  if (old.version !== now.version) changes.push(`version ${old.version} -> ${now.version}`);
  else if (old.bundle !== now.bundle) changes.push(`new code, still version ${now.version}`);
  if (old.keeps && !now.keeps && old.codeRevision === now.codeRevision) {
    changes.push(`version ${now.version} has passed its probation`);
  }
  if (isRebuilt(old, now)) changes.push('state built from history');
  else if (old.keyed && old.table !== now.table) changes.push('state reset');
  return changes;
}

function schedulingChanges(before: SchedulingSpec, after: SchedulingSpec): string[] {
  // The order of the sites counts, as the first is home.
  const settings = ({ scheduler, bundle, sites, ...rest }: SchedulingSpec): object => ({
    ...rest,
    sites: Object.entries(sites),
  });
  const changes = settingChanges(settings(before), settings(after));
  const [old, now] = [before, after].map(({ scheduler }) => basename(scheduler));
  if (old !== now) changes.unshift(`scheduler ${old} -> ${now}`);
  else if (before.bundle?.code !== after.bundle?.code) changes.unshift(`new code in ${now}`);
  return changes;
}

function changedKeys(before: object, after: object): string[] {
  const [old, now] = [before, after] as Record<string, unknown>[];
  return Object.keys({ ...old, ...now }).filter((key) => !isDeepStrictEqual(old[key], now[key]));
}

function settingChanges(before: object, after: object): string[] {
  const [old, now] = [before, after] as Record<string, unknown>[];
  return changedKeys(old, now)
    .filter((key) => !['module', 'use', 'sql', 'functions', 'traits'].includes(key))
    .map((key) => {
      if (key === 'from') return `reads ${edgesText(old.from as EdgeSpec[])} -> ${edgesText(now.from as EdgeSpec[])}`;
      if (key === 'bundle') return 'new code';
      if (key !== 'replicas') return `new ${key}`;
      return `replicas ${rangeText(old.replicas as ReplicaRange)} -> ${rangeText(now.replicas as ReplicaRange)}`;
    });
}

/** What runs now, by service name. */
export type Pools = Record<string, { replicas: number; keys: number } | undefined>;

/** What going from one plan to the other does to pools, state and outboxes, a line each. */
export function effectsOf(before: Plan, after: Plan, pools: Pools, flushes: boolean): string[] {
  const lines: string[] = [];
  for (const name of new Set([...Object.keys(before.deployments), ...Object.keys(after.deployments)])) {
    const [old, now] = [before.deployments[name], after.deployments[name]];
    const { replicas = 1, keys = 0 } = pools[name] ?? {};
    const range = replicasOf(after, name);
    const held = old?.sole ? 'its one subscription' : counted(keys, 'key');
    const say = (effect: string): number => lines.push(`${name}: ${effect}`);
    if (!old)
      say(
        `starts a pool (replicas: ${rangeText(range)})${now.keyed ? ` with ${isBackfilled(now.table) ? 'state from history' : 'no state'}` : ''}`,
      );
    else if (!now) {
      say(`stops ${counted(replicas, 'replica')}`);
      const windows = flushes ? 'flushed' : 'discarded';
      if (old.keyed) say(`open windows are ${windows}, and the state of ${held} is dropped`);
    } else {
      if (old.codeRevision !== now.codeRevision) {
        say(`swaps ${counted(replicas, 'replica')}`);
        stateEffects(old, now, held).forEach(say);
      }
      const size = range ? Math.min(Math.max(replicas, range.min), range.max) : replicas;
      if (size !== replicas) say(`goes from ${replicas} to ${counted(size, 'replica')}`);
    }
  }
  for (const [name, old] of Object.entries(before.spec.sinks)) {
    const now = Object.hasOwn(after.spec.sinks, name) ? after.spec.sinks[name] : undefined;
    if (isView(old)) lines.push(...viewEffects(old, now).map((effect) => `${name}: ${effect}`));
    else if (!now) lines.push(`${name}: delivers what waits in its outbox, then closes`);
  }
  return [...lines, ...untakenShares(before.spec, after.spec)];
}

function viewEffects(old: ViewSpec, now: SinkSpec | undefined): string[] {
  if (!now || !isView(now)) return ['the view is deleted, with all its records'];
  return [
    ...(isDeepStrictEqual(old.key, now.key)
      ? []
      : ['its records are filed anew, and those that lack the key are hidden']),
    ...(now.keep < old.keep || now.size < old.size ? ['the records past its new limits are deleted'] : []),
  ];
}

/** State that the next plan keeps but no longer reads, and migrations that it will not run. */
export function stateWarnings(before: Plan, after: Plan): Problem[] {
  return Object.entries(after.deployments).flatMap(([name, now]) => {
    const old = before.deployments[name];
    if (old?.table !== now.table || old.codeRevision === now.codeRevision) return [];
    const restored = now.migrations.at(old.migrations.length)?.restores ?? [];
    if (restored.length > 0) {
      const message = `the state ${quoted(restored)} of "${name}" is back as it was before version ${old.version}, whose updates to it are undone`;
      return [{ message, hint: 'A version with a `revert` keeps its updates through a rollback.' }];
    }
    if (!now.previous) return [];
    const warnings = reorderedKinds(name, old, now);
    const orphans = orphansOf(old, now);
    if (orphans.length > 0) {
      warnings.push({
        message: `the new version of "${name}" does not use the state ${quoted(orphans)}`,
        hint: 'It is kept, so that a rollback finds it. State follows its name: a renamed one starts empty.',
      });
    }
    const idle = old.version === now.version ? now.migrates.filter((state) => !old.migrates.includes(state)) : [];
    if (idle.length > 0) {
      warnings.push({
        message: `the migration of ${quoted(idle)} in "${name}" will not run, as the version is still ${now.version}`,
        hint: 'Give the service a new version.',
      });
    }
    return warnings;
  });
}

const isRebuilt = (old: Deployment, now: Deployment): boolean => old.table !== now.table && isBackfilled(now.table);

function orphansOf(old: Deployment, now: Deployment): string[] {
  return old.states.filter((state) => !now.states.includes(state) && !old.operators?.includes(state));
}

function newAccumulators(old: Deployment, now: Deployment): string[] {
  return (now.accumulators ?? []).filter((name) => !old.accumulators?.includes(name));
}

function stateEffects(old: Deployment, now: Deployment, keys: string): string[] {
  const linesOf = (groups: [string[], string][]): string[] =>
    groups.filter(([states]) => states.length > 0).map(([states, fate]) => `state ${quoted(states)}: ${fate}`);
  if (isRebuilt(old, now)) return old.keyed ? [`the state of ${keys} is replaced by what history gives`] : [];
  if (old.table !== now.table || !old.keyed) {
    const lines = linesOf([
      [old.states, 'dropped'],
      [now.states, 'starts empty'],
    ]);
    return old.keyed ? [`the state of ${keys} is dropped`, ...lines] : lines;
  }
  const step = now.migrations.at(old.migrations.length);
  const added = now.states.filter((state) => !old.states.includes(state));
  const converted = [...(step?.states ?? []), ...(step?.restores ?? [])];
  const kept = now.states.filter((state) => !added.includes(state) && !converted.includes(state));
  const lines = linesOf([
    [kept, 'kept'],
    [step?.states ?? [], `${step?.back ? 'reverted' : 'migrated'} as each key is next used`],
    [step?.restores ?? [], `back as it was before version ${old.version}, whose updates to it are undone`],
    [now.keeps ?? [], 'its present values are kept for a rollback until the probation is over'],
    [orphansOf(old, now), 'kept, but no longer used'],
    [added, 'starts empty'],
    [
      kept.length > 0 ? newAccumulators(old, now) : [],
      'starts empty, so open windows and running totals have it only from now on',
    ],
    [droppedOperators(old, now), 'dropped'],
  ]);
  const isAllDropped = old.states.length > 0 && droppedOperators(old, now).length === old.states.length;
  return [`the state of ${keys} ${isAllDropped ? 'is dropped' : 'carries over'}`, ...lines];
}

/** A line for each output of which a part reaches no reader in `after`, unless that was so `before`. */
function untakenShares(before: WorkflowSpec, after: WorkflowSpec): string[] {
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
