import { DEFAULT_MAX_KEYS } from '../../base/limits.js';
import type { Codecs } from '../../connector/connector.js';
import type { MigrationStep, Plan } from '../../workflow/plan.js';
import type { Topology, TopologyNode } from '../../workflow/topology.js';
import { dedupeStep } from '../engine/dedupe-step.js';
import { type LoadedMigration, type LoadedModule, Program } from '../engine/program.js';

/** Gives the module of a bundle, by hash. */
export type ModuleLookup = (hash: string) => LoadedModule;

/** Equal for two plans if the node's running pipelines can be kept from one to the other. */
export function programIdentity(plan: Plan, { kind, name }: TopologyNode): string {
  if (kind !== 'service') return JSON.stringify(plan.spec.sources[name]);
  return JSON.stringify([plan.deployments[name].codeRevision, plan.spec.services[name].maxKeys]);
}

/** Equal for two plans if the node gets the same records under both. */
export function upstreamIdentity(plan: Plan, topology: Topology, { inputs }: TopologyNode): string {
  const upstream = new Set(inputs.map(({ from }) => topology.get(from) as TopologyNode));
  for (const node of upstream) for (const { from } of node.inputs) upstream.add(topology.get(from) as TopologyNode);
  return JSON.stringify([inputs, [...upstream].map((node) => [programIdentity(plan, node), node.inputs])]);
}

export type ProgramFactory = (plan: Plan, node: TopologyNode) => Program;

export function programOf(plan: Plan, { kind, name }: TopologyNode, modules: ModuleLookup, codecs: Codecs): Program {
  if (kind === 'service') {
    const { bundle, migrations } = plan.deployments[name];
    const { params, maxKeys = DEFAULT_MAX_KEYS } = plan.spec.services[name];
    return new Program(name, modules(bundle), params, loadMigrations(migrations, modules), maxKeys);
  }
  const source = plan.spec.sources[name];
  const definition = kind === 'assemble' ? codecs.assembler(source) : dedupeStep(source.dedupe ?? [], source.dedupeFor);
  return new Program(name, { definition, locate: () => undefined }, {});
}

export function loadMigrations(steps: MigrationStep[], modules: ModuleLookup): LoadedMigration[] {
  return steps.map(({ bundle, fromVersion, states, back, restores }) => ({
    fromVersion,
    back,
    restores,
    migrationFor: (state) =>
      states.includes(state) ? modules(bundle).definition[back ? 'revert' : 'migrate']?.[state] : undefined,
  }));
}
