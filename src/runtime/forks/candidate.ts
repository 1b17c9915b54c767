import { isDeepStrictEqual } from 'node:util';
import type { Plan } from '../../workflow/plan.js';
import { type Edge, type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import type { BundleStore } from '../modules/bundle.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import type { Probes } from '../observe/probes.js';
import type { TrialReport, VersionFigures } from '../public/changes.js';
import type { Feed, TrialSetup, VersionSetup } from './trial-protocol.js';

/** What a trial or a shadow needs of the running workflow. */
export interface ForkHost {
  readonly lifecycle: Lifecycle;
  readonly bundleStore: BundleStore;
  readonly probes: Probes;
  readonly workerMemoryMb: number | undefined;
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

  get keepsState(): boolean {
    return keepsState(this.previous, this.next, this.service);
  }

  setup(): Promise<TrialSetup> {
    return trialSetup(this.run.bundleStore, this.previous, this.next, this.service);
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

export function keepsState(previous: Plan, next: Plan, service: string): boolean {
  const [old, now] = [previous.deployments[service], next.deployments[service]];
  return old?.keyed === true && now.keyed && old.table === now.table;
}

export async function trialSetup(
  bundleStore: BundleStore,
  previous: Plan,
  next: Plan,
  service: string,
): Promise<TrialSetup> {
  const old = service in previous.deployments ? versionIn(previous, service) : undefined;
  const now = versionIn(next, service);
  const hashes = [now, ...(old ? [old] : [])].flatMap((version) => [version, ...version.migrations]);
  const fetched = hashes.map(async ({ bundle }) => [bundle, await bundleStore.get(bundle)] as const);
  const { id, depth, sideOutputs, inputs } = topologyOf(next).get(next.ids[service]) as TopologyNode;
  const read = topologyOf(previous).get(previous.ids[service])?.inputs ?? [];
  const shared = inputs.filter(({ from, output }) => read.some((edge) => edge.from === from && edge.output === output));
  return {
    service,
    node: { id, depth, sideOutputs },
    bundles: Object.fromEntries(await Promise.all(fetched)),
    old,
    new: now,
    sharedInputs: shared.map(({ input }) => input),
    keepsState: keepsState(previous, next, service),
    unsealed: [],
  };
}

function versionIn({ deployments, spec }: Plan, service: string): VersionSetup {
  const { bundle, migrations } = deployments[service];
  return { bundle, migrations, params: spec.services[service].params };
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
