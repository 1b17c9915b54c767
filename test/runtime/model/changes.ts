/** Random changes. Each edits the model's graph by its own reading of the manual, and asks the same of the runtime. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { WorkflowHandle } from '../../../src/runtime/public/handles.js';
import { KEYED, STATELESS } from './behaviours.js';
import { fileSource, type Switch } from './files.js';
import { moduleOf, workflowOf } from './graphs.js';
import type { ModelGraph, ModelService } from './sequential.js';

export const CHANGES = ['deploy', 'insert', 'flush', 'discard', 'bypass', 'scale', 'rollback', 'apply'] as const;

const paramsOf = ({ kind, by, salt }: ModelService) => ({ kind, by, salt });
const replacing = (from: string[], old: string[], by: string[]) =>
  from.some((name) => old.includes(name))
    ? [...new Set(from.flatMap((name) => (old.includes(name) ? by : [name])))]
    : from;

export class RandomChanges {
  readonly switches: Switch[] = [];
  private readonly previousSalts = new Map<string, number>();
  private inserted = 0;

  constructor(
    private graph: ModelGraph,
    private readonly workflow: WorkflowHandle,
    private readonly folder: string,
    private readonly random: (below: number) => number,
  ) {}

  async make(change: (typeof CHANGES)[number]) {
    if (change === 'rollback' && !this.graph.services.some(({ name }) => this.previousSalts.has(name))) {
      await this.make('deploy');
    }
    const graph = structuredClone(this.graph);
    const result = await this[change](graph);
    if (!result?.applied) return;
    const gone = this.graph.services.filter(({ name }) => !graph.services.some((other) => other.name === name));
    this.switches.push({ seq: result.seq, graph, flushed: change === 'discard' ? [] : gone.map(({ name }) => name) });
    this.graph = graph;
  }

  private deploy(graph: ModelGraph) {
    const service = this.resalt(this.pick(graph.services));
    return this.workflow.deploy(service.name, { file: moduleOf(service) }, { params: paramsOf(service), trial: false });
  }

  private rollback(graph: ModelGraph) {
    const service = this.pick(graph.services.filter(({ name }) => this.previousSalts.has(name)));
    service.salt = this.previousSalts.get(service.name) as number;
    this.previousSalts.delete(service.name);
    return this.workflow.rollback(service.name);
  }

  private scale(graph: ModelGraph) {
    return this.workflow.scale(this.pick(graph.services).name, 1 + this.random(5));
  }

  private insert(graph: ModelGraph) {
    const reader = this.pick(graph.services);
    const name = `new${this.inserted++}`;
    const from = [...new Set([this.pick(reader.from), ...(this.random(2) ? [this.pick(graph.sources)] : [])])];
    const service = { name, from, kind: this.pick([...STATELESS, ...KEYED]), by: 'vehicle', salt: this.random(50) };
    reader.from = replacing(reader.from, from, [name]);
    graph.services.splice(graph.services.indexOf(reader), 0, service);
    const options = { from, before: [reader.name], params: paramsOf(service), replicas: 1 + this.random(3) };
    return this.workflow.insert(name, { file: moduleOf(service) }, { ...options, trial: false });
  }

  private flush(graph: ModelGraph) {
    return this.remove(graph, 'flush');
  }

  private discard(graph: ModelGraph) {
    return this.remove(graph, 'discard');
  }

  private remove(graph: ModelGraph, windows: 'flush' | 'discard') {
    const gone = [this.victim(graph).name];
    for (const { name, from } of graph.services) if (from.some((input) => gone.includes(input))) gone.push(name);
    graph.services = graph.services.filter(({ name }) => !gone.includes(name));
    const sinks = Object.entries(graph.sinks).map(([name, from]) => [name, replacing(from, gone, [])] as const);
    graph.sinks = Object.fromEntries(sinks.filter(([, from]) => from.length > 0));
    if (graph.services.length === 0 || !graph.sinks.all) return undefined;
    return this.workflow.remove(gone[0], { subtree: true, windows });
  }

  private bypass(graph: ModelGraph) {
    if (graph.services.length === 1) return undefined;
    const { name, from } = this.victim(graph);
    graph.services = graph.services.filter((service) => service.name !== name);
    for (const service of graph.services) service.from = replacing(service.from, [name], from);
    for (const sink in graph.sinks) graph.sinks[sink] = replacing(graph.sinks[sink], [name], from);
    return this.workflow.remove(name, { bypass: true });
  }

  /** New params, another input, a further sink and other pool sizes, all at once. */
  private apply(graph: ModelGraph) {
    const { sources, services } = graph;
    this.resalt(this.pick(services));
    const at = this.random(services.length);
    services[at].from = [this.pick([...sources, ...services.slice(0, at).map(({ name }) => name)])];
    graph.sinks[`added${this.switches.length}`] = [this.pick(services).name];
    const file = join(this.folder, 'workflow.yaml');
    writeFileSync(file, workflowOf(graph, fileSource, [1 + this.random(4), 1 + this.random(4)]));
    return this.workflow.apply({ file }, { trial: false });
  }

  /** Mostly one with timers, since only there do flushing and discarding differ. */
  private victim({ services }: ModelGraph) {
    const timed = services.filter(({ kind }) => kind.endsWith('timer'));
    return this.pick(timed.length > 0 && this.random(4) > 0 ? timed : services);
  }

  private resalt(service: ModelService) {
    this.previousSalts.set(service.name, service.salt);
    service.salt += 1 + this.random(2);
    return service;
  }

  private pick<T>(among: readonly T[]) {
    return among[this.random(among.length)];
  }
}
