/** A plain evaluation of a generated graph: one journal entry at a time, one service at a time, with no engine code. */
import { hash52 } from '../../../src/base/key-groups.js';
import { copies, isBroadcast, isPoison, keyOf, mix, type Reading, STATELESS, TIMER_DELAY } from './behaviours.js';

export interface ModelService {
  name: string;
  kind: string;
  by: string;
  salt: number;
  /** Of its timers. */
  delay?: number;
  from: string[];
}

export interface ModelGraph {
  sources: string[];
  /** Parents first. */
  services: ModelService[];
  sinks: Record<string, string[]>;
}

/** Each step of a path is a list of numbers. */
interface Item {
  reading: Reading;
  time: number;
  path: number[][];
}

function compare(a: number[][], b: number[][]): number {
  const [left, right] = [a.flat(), b.flat()];
  const at = left.findIndex((value, index) => index < right.length && value !== right[index]);
  return at < 0 ? left.length - right.length : left[at] - right[at];
}

export const NO_WATERMARK = -8.64e15;

class Memory {
  totals = new Map<string, number>();
  gathered = new Map<string, { reading: Reading; due: number }>();
  shared = 0;

  constructor(
    readonly age: number,
    public watermark: number,
  ) {}
}

export class SequentialEvaluation {
  readonly outputs: Record<string, Reading[]> = {};
  deadLetters = 0;
  private graph!: ModelGraph;
  private memories = new Map<string, Memory>();
  private born = 0;
  private watermarks: Record<string, number> = {};

  constructor(graph: ModelGraph) {
    this.switchTo(graph);
  }

  switchTo(graph: ModelGraph) {
    this.graph = graph;
    this.memories = new Map(
      graph.services.map(({ name }) => [name, this.memories.get(name) ?? new Memory(this.born++, this.markOf(name))]),
    );
    for (const sink of Object.keys(graph.sinks)) this.outputs[sink] ??= [];
  }

  message(source: string, reading: Reading, time: number) {
    this.evaluate(new Map([[source, [{ reading, time, path: [] }]]]));
  }

  /** Takes each source's watermark; Infinity for one that has ended. */
  tick(watermarks: Record<string, number>, flushed: string[] = []) {
    this.watermarks = { ...watermarks };
    this.evaluate(new Map(), ({ name }) => (flushed.includes(name) ? Infinity : this.markOf(name)));
  }

  /** Fires every timer of these services, and no other. */
  flush(services: string[]) {
    this.evaluate(new Map(), ({ name }) => (services.includes(name) ? Infinity : undefined));
  }

  /** The lowest watermark among the sources upstream. */
  private markOf(node: string): number {
    const service = this.graph.services.find(({ name }) => name === node);
    if (!service) return this.watermarks[node] ?? NO_WATERMARK;
    return Math.min(...service.from.map((name) => this.markOf(name)));
  }

  private evaluate(produced: Map<string, Item[]>, advance?: (service: ModelService) => number | undefined) {
    const depths = new Map<string, number>();
    const inputOf = (from: string[]) =>
      from.flatMap((name) => produced.get(name) ?? []).sort((a, b) => compare(a.path, b.path));
    for (const service of this.graph.services) {
      const memory = this.memories.get(service.name) as Memory;
      const depth = 1 + Math.max(...service.from.map((name) => depths.get(name) ?? 0));
      depths.set(service.name, depth);
      const output = inputOf(service.from).flatMap((item) =>
        this.apply(service, memory, item).map((reading, index) => ({
          reading,
          time: item.time,
          path: [...item.path, [-depth, memory.age, index]],
        })),
      );
      const watermark = advance?.(service);
      if (watermark !== undefined) {
        memory.watermark = Math.max(memory.watermark, watermark);
        for (const [key, { reading, due }] of memory.gathered) {
          if (due > memory.watermark) continue;
          memory.gathered.delete(key);
          output.push({ reading, time: due, path: [[depth, memory.age, due, hash52(key)]] });
        }
      }
      produced.set(service.name, output);
    }
    for (const [sink, from] of Object.entries(this.graph.sinks)) {
      for (const { reading } of inputOf(from)) this.outputs[sink].push(reading);
    }
  }

  private apply(
    { kind, by, salt, delay = TIMER_DELAY }: ModelService,
    memory: Memory,
    { reading, time }: Item,
  ): Reading[] {
    const fail = () => {
      this.deadLetters++;
      return [];
    };
    if ((STATELESS as readonly string[]).includes(kind)) {
      const made = copies(reading, salt);
      return kind === 'fragile' && made.some(({ n }) => isPoison(n)) ? fail() : made;
    }
    const key = keyOf(reading, by);
    if (kind.endsWith('timer')) {
      const open = memory.gathered.get(key);
      const n = mix(open?.reading.n ?? memory.watermark % 1000, reading.n);
      memory.gathered.set(key, { reading: { ...reading, n }, due: open?.due ?? time + delay });
      return [];
    }
    if (kind === 'broadcast' && isBroadcast(reading)) {
      memory.shared = mix(memory.shared, reading.n);
      return [];
    }
    const added = salt + (kind === 'broadcast' ? mix(memory.shared, reading.n) : reading.n);
    const totals = [mix(memory.totals.get(key) ?? 0, added)];
    if (kind === 'overtake') totals.push(mix(totals[0], added));
    if ((kind === 'await-scan' || kind === 'scan-await-fail') && isPoison(totals[0])) return fail();
    memory.totals.set(key, totals.at(-1) as number);
    return totals.map((n) => ({ ...reading, n }));
  }
}
