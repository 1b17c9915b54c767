import type { Problem } from '../base/errors.js';
import { counted } from '../base/phrases.js';
import { untakenShares } from './partitions.js';
import type { Deployment, Plan } from './plan.js';
import { rangeText } from './plan-diff.js';

/** What runs now, by service name. */
export type Pools = Record<string, { replicas: number; keys: number } | undefined>;

const quoted = (states: string[]): string => states.map((state) => `'${state}'`).join(', ');

/** What going from one plan to the other does to pools, state and outboxes, a line each. */
export function effectsOf(before: Plan, after: Plan, pools: Pools, flushes: boolean): string[] {
  const lines: string[] = [];
  for (const name of new Set([...Object.keys(before.deployments), ...Object.keys(after.deployments)])) {
    const [old, now] = [before.deployments[name], after.deployments[name]];
    const { replicas = 1, keys = 0 } = pools[name] ?? {};
    const range = after.spec.services[name]?.replicas;
    const say = (effect: string): number => lines.push(`${name}: ${effect}`);
    if (!old) say(`starts a pool (replicas: ${rangeText(range)})${now.keyed ? ' with no state' : ''}`);
    else if (!now) {
      say(`stops ${counted(replicas, 'replica')}`);
      const windows = flushes ? 'flushed' : 'discarded';
      if (old.keyed) say(`open windows are ${windows}, and the state of ${counted(keys, 'key')} is dropped`);
    } else {
      if (old.codeRevision !== now.codeRevision) {
        say(`swaps ${counted(replicas, 'replica')}`);
        if (old.keyed) stateEffects(old, now, counted(keys, 'key')).forEach(say);
      }
      const size = range ? Math.min(Math.max(replicas, range.min), range.max) : replicas;
      if (size !== replicas) say(`goes from ${replicas} to ${counted(size, 'replica')}`);
    }
  }
  for (const name of Object.keys(before.spec.sinks)) {
    if (!Object.hasOwn(after.spec.sinks, name)) lines.push(`${name}: delivers what waits in its outbox, then closes`);
  }
  return [...lines, ...untakenShares(before.spec, after.spec)];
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
    const warnings: Problem[] = [];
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

function orphansOf(old: Deployment, now: Deployment): string[] {
  return old.states.filter((state) => !now.states.includes(state));
}

function stateEffects(old: Deployment, now: Deployment, keys: string): string[] {
  if (old.table !== now.table) return [`the state of ${keys} is dropped`];
  const step = now.migrations.at(old.migrations.length);
  const added = now.states.filter((state) => !old.states.includes(state));
  const groups: [string[], string][] = [
    [step?.states ?? [], `${step?.back ? 'reverted' : 'migrated'} as each key is next used`],
    [step?.restores ?? [], `back as it was before version ${old.version}, whose updates to it are undone`],
    [now.keeps ?? [], 'its present values are kept for a rollback until the probation is over'],
    [orphansOf(old, now), 'kept, but no longer used'],
    [added, 'not used by the running version'],
  ];
  const named = groups.filter(([states]) => states.length > 0).map(([states, fate]) => `${quoted(states)}: ${fate}`);
  return [`the state of ${keys} carries over`, ...named.map((line) => `state ${line}`)];
}
