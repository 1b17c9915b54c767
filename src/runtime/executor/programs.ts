import { DEFAULT_MAX_KEYS } from '../../base/limits.js';
import type { Codecs } from '../../formats/codec.js';
import { keyedProcess } from '../../operators/keyed-process.js';
import { defineService, type ServiceDefinition } from '../../operators/service.js';
import { fieldReader } from '../../workflow/field-reader.js';
import type { MigrationStep, Plan } from '../../workflow/plan.js';
import type { Topology, TopologyNode } from '../../workflow/topology.js';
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

// A clock that leaps further than this at one tick was stopped, and the broker may be about to redeliver.
const LEAP_MS = 10_000;

/** A source's `dedupe` setting: a keyed step that passes each combination of these fields once. */
export function dedupeStep(fields: string[], rememberMs: number): ServiceDefinition {
  const readers = fields.map((field) => fieldReader(field));
  const identify = (record: unknown, index: number): unknown => {
    const value = readers[index](record);
    if (value === undefined) throw new Error(`the record has no "${fields[index]}", which the source's dedupe needs`);
    return value;
  };
  return defineService({
    key: (record) => JSON.stringify(fields.map((_, index) => identify(record, index))),
    pipeline: (records$) =>
      records$.pipe(
        keyedProcess<unknown, 'seen' | 'reprieved', unknown>('seen', {
          onRecord(record, context) {
            if (context.state) return context.skip('duplicate');
            context.state = 'seen';
            context.setTimer(Math.max(context.time, context.horizon) + rememberMs);
            context.emit(record);
          },
          onTimer(context) {
            const reprieve = context.state === 'seen' && !context.ended && context.horizon - context.time > LEAP_MS;
            context.state = reprieve ? 'reprieved' : undefined;
            if (reprieve) context.setTimer(context.horizon + rememberMs);
          },
        }),
      ),
  });
}
