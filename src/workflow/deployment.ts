/** The rule: state outlives a version only where there is a way from its shape to the next version's. */
import type { Problem } from '../base/errors.js';
import type { Deployment, MigrationStep, PreviousVersion, ServiceDescription } from './plan.js';
import type { ServiceSpec } from './spec.js';

type Code = ServiceDescription & { bundle: string };

export interface Succession {
  name: string;
  revision: number;
  now: number | undefined;
  /** Left out for a new service. */
  running: { deployment: Deployment; spec: ServiceSpec } | undefined;
  /** Left out if its code and params stay. */
  loaded: Code | undefined;
  reset: boolean;
  /** It is a rollback. */
  back: boolean;
  /** The running version has passed its probation. */
  proved: boolean;
  newTable(): number;
  refuse(problem: Problem): void;
}

export function nextDeployment(change: Succession): Deployment {
  const { running, loaded, reset, back, revision: codeRevision } = change;
  const empty = (): Pick<Deployment, 'table' | 'migrations'> => ({ table: change.newTable(), migrations: [] });
  if (!running) return { ...(loaded as Code), codeRevision, ...empty() };
  const old = running.deployment;
  if (!loaded) {
    const { keeps: _, ...withoutKept } = old;
    if (reset && old.keyed) return { ...withoutKept, codeRevision, ...empty() };
    return change.proved ? withoutKept : old;
  }

  // A stateless version had no state to return to.
  const afresh = reset || !old.keyed || (back && !loaded.keyed);
  const state = afresh
    ? empty()
    : { table: old.table, migrations: [...old.migrations, ...(back ? stepsBack : stepsForward)(old, loaded, change)] };
  if (back) return { ...loaded, codeRevision, ...state };
  const { module, use, params } = running.spec;
  const previous: PreviousVersion = {
    ...(use === undefined ? { module } : { use }),
    params,
    bundle: old.bundle,
    version: old.version,
    table: old.table,
    stamp: old.migrations.length,
  };
  const deployment = { ...loaded, codeRevision, ...state, previous, deployedAt: change.now };
  const keeps = oneWayStates(deployment);
  return keeps.length > 0 ? { ...deployment, keeps } : deployment;
}

function oneWayStates({ migrations, previous, reverts = [] }: Deployment): string[] {
  const step = previous && migrations.at(previous.stamp);
  return step?.states.filter((state) => !reverts.includes(state)) ?? [];
}

function stepsForward(old: Deployment, code: Code, { name, refuse }: Succession): MigrationStep[] {
  if (!code.keyed && old.states.length > 0) {
    refuse({
      message: `the new version of "${name}" has no key, so its state cannot carry over`,
      hint: 'Give it a key, or pass --reset-state to drop the state.',
    });
  }
  // With only a `revert`, the step changes no value, but it marks those that this version writes.
  const reshapes = code.version !== old.version && code.migrates.length + (code.reverts?.length ?? 0) > 0;
  return reshapes ? [{ bundle: code.bundle, fromVersion: old.version, states: code.migrates }] : [];
}

function stepsBack(old: Deployment, code: Code, { name, refuse }: Succession): MigrationStep[] {
  const { table, stamp } = old.previous as PreviousVersion;
  const hint = 'Pass --reset-state to roll back without the state, or deploy a version whose "migrate" converts it.';
  if (table !== old.table) {
    const message = `the state of "${name}" was reset, and version ${code.version} may not understand what it holds now`;
    if (old.states.length > 0) refuse({ message, hint });
    return [];
  }
  const step = old.migrations.at(stamp);
  if (!step) return [];
  const oneWay = oneWayStates(old).map((state) => `'${state}'`);
  if (oneWay.length > 0 && !old.keeps) {
    const message = `version ${old.version} of "${name}" migrates ${oneWay.join(', ')}, and has no "revert" to undo that`;
    refuse({ message: `${message} now that its probation is over`, hint });
  }
  return [{ ...step, states: old.reverts ?? [], back: true, ...(old.keeps && { restores: old.keeps }) }];
}
