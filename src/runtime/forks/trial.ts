/** The checks of a new version before a change: the trial on recent records, and the check that its key is the same. */
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { readStateRows } from '../../storage/state-rows.js';
import type { TableStore } from '../../storage/table-store.js';
import { type Plan, tablesReadBy } from '../../workflow/plan.js';
import { type Edge, type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import type { BundleStore } from '../modules/bundle.js';
import { placeInCode } from '../modules/locate.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import type { Probes } from '../observe/probes.js';
import type { NotTried, TrialReport, VersionFigures } from '../public/changes.js';
import type { Findings } from './comparison.js';
import type { Feed, KeyComparison } from './spare-thread.js';
import { type Ask, type SpareWorker, VersionBarred, VersionBroke } from './spare-worker.js';
import { bundlesOfService, type TrialSetup } from './version.js';

/** How many of each input's newest records a trial takes. */
const SAMPLE_SIZE = 300;
const OTHER_KEYS = 1000;
const ALONE = 'The new version was tried alone.';

/** What a trial or a shadow needs of the running workflow. */
export interface ForkHost {
  readonly lifecycle: Lifecycle;
  readonly bundleStore: BundleStore;
  readonly probes: Probes;
  readonly tables: TableStore;
  readonly workerMemoryMb: number | undefined;
}

/** Runs a service's next version beside the running one on recent input, and throws if it would do harm. */
export async function tryService(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<{ report: TrialReport; warnings: Problem[] }> {
  const candidate = new Candidate(run, previous, next, service);
  const [setup, feeds, recordings] = await Promise.all([candidate.setup(), candidate.recent(), candidate.recordings()]);
  const silent = feeds.filter(({ batches }) => batches.every(({ rows }) => rows.length === 0));
  const untried = (input: string, why: string): Problem => ({
    message: `"${service}" was not tried on records from "${input}", which ${why}`,
  });
  const warnings = [
    ...candidate.changedInputs.map((input) => untried(input, 'this change adds or alters')),
    ...silent.map(({ edge }) => untried(edge.input, 'has emitted nothing lately')),
  ];

  const attempt = (versions: TrialSetup): Promise<Findings> =>
    spare.trial(versions, async (ask) => {
      const keys = await ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      const copies = await candidate.copyState(keys, OTHER_KEYS);
      return ask((thread) => thread.call('runTrial', [copies, recordings]));
    });
  const leftOut: Pick<TrialReport, 'notTried'> = {};
  try {
    const findings = await attempt(setup).catch((error) => {
      // The new version may be the very fix for this.
      if (error instanceof VersionBroke && error.side === 'old') warnings.push({ ...error.problem, hint: ALONE });
      else if (error instanceof VersionBarred && error.notTried.side === 'old') {
        leftOut.notTried = { ...error.notTried, hint: ALONE };
        warnings.push(warningOf(service, leftOut.notTried));
      } else throw error;
      return attempt({ ...setup, old: undefined });
    });
    if (findings.refusals.length > 0) throw new ContraflowError('CHANGE_REFUSED', findings.refusals);
    return { report: { ...findings.report, ...leftOut }, warnings: [...warnings, ...findings.warnings] };
  } catch (error) {
    if (error instanceof VersionBroke) throw new ContraflowError('CHANGE_REFUSED', error.problem);
    if (!(error instanceof VersionBarred)) throw error;
    const { notTried } = error;
    return { report: { ...candidate.emptyReport(), notTried }, warnings: [warningOf(service, notTried)] };
  }
}

function warningOf(service: string, { side, reason, place, hint }: NotTried): Problem {
  const version = side === 'old' ? 'running' : 'new';
  return { message: `the ${version} version of "${service}" was not tried, because ${reason}`, place, hint };
}

/** Throws if records would no longer find the state that is kept for them. Gives warnings. */
export async function checkKey(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<Problem[]> {
  if (!carriesState(previous, next, service)) return [];
  const candidate = new Candidate(run, previous, next, service);
  const [setup, feeds] = await Promise.all([candidate.setup(), candidate.recent()]);
  const keys = await compareKeys(setup, feeds, spare);
  if (Array.isArray(keys)) return keys;
  if (!(keys.changed || isUnproven(keys)) || !holdsKeys(await candidate.copyState([], 100))) return [];
  if (keys.changed) {
    const example = `a record that had the key "${keys.changed.old}" now has "${keys.changed.new}"`;
    const hint =
      'Keep the key as it was, or pass --reset-state to drop the state. Pass --since alone to build a new one from history.';
    throw refusal(setup, `has changed, so its state cannot carry over: ${example}`, hint);
  }
  const proof = keys.reachedOut
    ? 'first deploy the running key with `trial: true`, since it reaches the outside world'
    : 'deploy it once records have arrived, apart from any change to its inputs';
  const hint = `If it does, ${proof}. If not, pass --reset-state to drop the state.`;
  throw refusal(setup, `${doubtOf(keys)}, and no recent record shows that it gives the same keys`, hint);
}

/** The same for an edit that is found at a start, when there are no records to compare the keys on. */
export async function checkKeyAtStart(
  bundleStore: BundleStore,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<Problem[]> {
  if (!carriesState(previous, next, service)) return [];
  const [was, is] = [previous, next].map(({ spec }) => spec.services[service]);
  // A release keeps the keys of its own services.
  if (is.use !== undefined && is.use === was.use && isDeepStrictEqual(is.params, was.params)) return [];
  const setup = await trialSetup(bundleStore, previous, next, service);
  const keys = await compareKeys(setup, [], spare);
  if (Array.isArray(keys)) return keys;
  if (!isUnproven(keys)) return [];
  const hint = 'Deploy it to the running workflow, with --reset-state if its keys differ, or use a new --data-dir.';
  throw refusal(setup, `${doubtOf(keys)}, so it may not find the stored state`, hint);
}

function carriesState(previous: Plan, next: Plan, service: string): boolean {
  const [old, now] = [previous.deployments[service], next.deployments[service]];
  // The names of a query's states hold its key, so another key shows as state that is dropped.
  if (old?.accumulators && now.accumulators) return false;
  return old?.keyed === true && now.keyed && old.table === now.table && old.states.length > 0;
}

/** Gives warnings instead if the keys cannot be compared. */
async function compareKeys(setup: TrialSetup, feeds: Feed[], spare: SpareWorker): Promise<KeyComparison | Problem[]> {
  try {
    const compare = async (ask: Ask): Promise<KeyComparison> => {
      await ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      return ask((thread) => thread.call('compareKeys', []));
    };
    return await spare.trial(setup, compare, true);
  } catch (error) {
    if (error instanceof VersionBarred) {
      const { reason, place, hint } = error.notTried;
      const message = `the keys of the two versions of "${setup.service}" were not compared, because one of them does not load in a trial: ${reason}`;
      return [{ message, place, hint }];
    }
    if (!(error instanceof VersionBroke)) throw error;
    if (error.side === 'new') throw new ContraflowError('CHANGE_REFUSED', error.problem);
    return [{ ...error.problem, hint: 'The keys of the two versions were not compared.' }];
  }
}

function isUnproven({ compared, sameText, paramsMatter }: KeyComparison): boolean {
  return compared === 0 && (!sameText || paramsMatter);
}

function doubtOf({ sameText }: KeyComparison): string {
  return sameText ? 'reads params that have changed' : 'is written differently';
}

function refusal({ service, bundles, new: plan }: TrialSetup, fault: string, hint: string): ContraflowError {
  const place = placeInCode(bundles[plan.deployments[service].bundle], /(?<=^\s*)key[:(,]/, /\bkey[:(,]/);
  return new ContraflowError('CHANGE_REFUSED', { message: `the key of "${service}" ${fault}`, place, hint });
}

function holdsKeys(copies: StateCopy[]): boolean {
  return copies.some(({ rows }) =>
    [...readStateRows(rows)].some(({ group, value }) => group !== BROADCAST_GROUP && value.length > 0),
  );
}

/** A service as the next plan has it, and what the running workflow can offer to try it on. */
export class Candidate {
  /** The inputs that will carry what they carry now. */
  readonly edges: Edge[];
  /** The names of the others: today's records say nothing about theirs. */
  readonly changedInputs: string[];
  private readonly sameInputs: boolean;

  constructor(
    private readonly run: ForkHost,
    private readonly previous: Plan,
    private readonly next: Plan,
    readonly service: string,
  ) {
    const [before, after] = [topologyOf(previous), topologyOf(next)];
    const { inputs } = after.get(next.ids[service]) as TopologyNode;
    const steady = steadyNodes(previous, before, next, after);
    this.edges = inputs.filter(({ from }) => steady.has(from));
    this.changedInputs = inputs.filter(({ from }) => !steady.has(from)).map(({ input }) => input);
    const read = before.get(previous.ids[service])?.inputs ?? [];
    this.sameInputs = this.changedInputs.length === 0 && isDeepStrictEqual(read, inputs);
  }

  async setup(): Promise<TrialSetup> {
    const { run, previous, next, service } = this;
    const ids = [previous, next].flatMap((plan) => (service in plan.deployments ? tablesReadBy(plan, [service]) : []));
    const tables = await Promise.all([...new Set(ids)].map(async (id) => [id, await run.tables.changes(id)]));
    return { ...(await trialSetup(run.bundleStore, previous, next, service)), tables: Object.fromEntries(tables) };
  }

  recent(): Promise<Feed[]> {
    const { probes } = this.run;
    return Promise.all(
      this.edges.map(async (edge) => ({
        edge,
        batches: await this.run.lifecycle.unlessStopped(probes.recent(edge.from, edge.output)),
      })),
    );
  }

  async copyState(keys: string[], others: number): Promise<StateCopy[]> {
    const old = this.previous.deployments[this.service];
    return old?.keyed ? this.run.lifecycle.unlessStopped(this.run.probes.copyState(old.table, keys, others)) : [];
  }

  /** None if the service will get other records than it has had. */
  async recordings(): Promise<Recording[]> {
    const old = this.previous.deployments[this.service];
    return old?.keyed && this.sameInputs ? this.run.lifecycle.unlessStopped(this.run.probes.recordings(old.table)) : [];
  }

  emptyReport(): TrialReport {
    const { service } = this;
    const figures = ({ deployments }: Plan): VersionFigures => ({
      version: deployments[service].version,
      outputs: 0,
      errors: 0,
      microsecondsPerRecord: 0,
      problems: [],
    });
    const old = service in this.previous.deployments && { old: figures(this.previous) };
    return { service, records: 0, missed: 0, ...old, new: figures(this.next), differing: 0, differences: [] };
  }
}

export async function trialSetup(
  bundleStore: BundleStore,
  previous: Plan,
  next: Plan,
  service: string,
): Promise<TrialSetup> {
  const hashes = [previous, next].flatMap((plan) => bundlesOfService(plan, service));
  const fetched = hashes.map(async (hash) => [hash, await bundleStore.get(hash)] as const);
  const [read, inputs] = [previous, next].map((plan) => topologyOf(plan).get(plan.ids[service])?.inputs ?? []);
  const shared = inputs.filter(({ from, output }) => read.some((edge) => edge.from === from && edge.output === output));
  return {
    service,
    old: service in previous.deployments ? previous : undefined,
    new: next,
    bundles: Object.fromEntries(await Promise.all(fetched)),
    table: (previous.deployments[service] ?? next.deployments[service]).table,
    sharedInputs: shared.map(({ input }) => input),
    unsealed: [],
  };
}

/** The nodes that the change leaves alone, along with all that is upstream of them. */
function steadyNodes(previous: Plan, before: Topology, next: Plan, after: Topology): Set<number> {
  const identity = ({ spec, deployments }: Plan, { kind, name, inputs }: TopologyNode): unknown => [
    kind === 'service' ? [deployments[name].bundle, spec.services[name].params] : spec.sources[name],
    inputs.map(({ from, output, input }) => [from, output, input]),
  ];
  const steady = new Set<number>();
  for (const [id, node] of after) {
    const old = before.get(id);
    const same = old && isDeepStrictEqual(identity(previous, old), identity(next, node));
    if (same && node.inputs.every(({ from }) => steady.has(from))) steady.add(id);
  }
  return steady;
}
