/** Works out each node's watermark from the journal alone, in journal order. Time moves only at ticks. */

import type { Tick } from '../../storage/entries.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { type Plan, tablesOf } from '../../workflow/plan.js';
import { isPooled, type Topology, type TopologyNode } from '../../workflow/topology.js';
import { FIRST_LIVE_STATE, LiveClock } from './live-clock.js';
import {
  END_OF_TIME,
  joined,
  NO_MORE_INPUT,
  NO_TIME,
  type NodeTime,
  type NodeTimes,
  type Span,
  timeAt,
} from './node-time.js';
import type { EpochTimes } from './senders.js';
import { FIRST_SOURCE_STATE, FileClock, type SourceClock, type SourceState } from './source-clock.js';

/** While its other sources send, a service waits no longer than this, in event time, for one that is cut off. */
const LONGEST_ABSENCE_MS = 3_600_000;

export interface ClockState {
  /** Format 1 has only some of the fields. */
  sources: Record<number, Partial<SourceState>>;
  /** Each node's watermark. */
  nodes: Record<number, number>;
  /** By table id, the version in effect. */
  tables?: Record<string, number>;
}

export class Clock {
  private sources = new Map<number, SourceClock>();
  private nodes: TopologyNode[] = [];
  /** By node id, for those that read tables: the id of each, by its name. */
  private readers = new Map<number, [name: string, id: string][]>();

  constructor(private state: ClockState = { sources: {}, nodes: {} }) {}

  snapshot(): ClockState {
    return structuredClone(this.state);
  }

  /** A new node starts at the watermark of its sources. */
  follow(plan: Plan, topology: Topology): void {
    const before = this.state;
    this.state = { sources: {}, nodes: {} };
    this.sources = new Map();
    for (const [name, spec] of Object.entries(plan.spec.sources)) {
      const id = plan.ids[name];
      const known = before.sources[id];
      const clock = isFiniteSource(spec)
        ? new FileClock(spec, { ...structuredClone(FIRST_SOURCE_STATE), ...known })
        : new LiveClock(spec, { ...structuredClone(FIRST_LIVE_STATE), ...known });
      this.sources.set(id, clock);
      this.state.sources[id] = clock.state;
    }
    this.nodes = [...topology.values()].filter(isPooled);
    for (const node of this.nodes) {
      this.state.nodes[node.id] = before.nodes[node.id] ?? least(this.upstreamOf(node), 'watermark');
    }
    this.followTables(plan, before.tables);
  }

  /** The time for the records of the next epoch. */
  now(): NodeTimes {
    return this.byNode((node) => this.timeOf(node));
  }

  /** Takes an epoch's event times, and gives the ids of the early records that are refused. */
  observe(times: EpochTimes): string[] {
    return Object.entries(times).flatMap(([id, sample]) => this.sources.get(Number(id))?.observe(sample) ?? []);
  }

  /** Where an epoch takes time: it may end in a tick, and may end the input of nodes that are about to be removed. */
  advance(tick: Tick | undefined, ending: number[] = []): NodeTimes {
    const { tables } = this.state;
    // In a cluster, one zone's ticks may know a version sooner than another's.
    for (const id in tables) tables[id] = Math.max(tables[id], tick?.tables?.[id] ?? 0);
    const times = !tick
      ? this.byNode(() => NO_TIME)
      : tick.watermark === undefined
        ? this.tick(tick)
        : this.set(tick.watermark);
    for (const id of ending) {
      const node = this.nodes.find((other) => other.id === id);
      times[id] = { ...NO_MORE_INPUT, lastRecord: node && lastRecordOf(this.upstreamOf(node)) };
    }
    return times;
  }

  /** The time of a node that `follow` has just added, had it been there at the last tick and reached that watermark. */
  timeOfAdded(node: TopologyNode, reached: number): NodeTime {
    const open = this.upstreamOf(node).filter(isOpen);
    const [leading, awaited] = [open.filter((clock) => clock.leads), open.filter((clock) => clock.awaited)];
    this.state.nodes[node.id] = Math.max(reached, earnedBy(leading, awaited) ?? this.state.nodes[node.id]);
    return this.timeOf(node);
  }

  /** A table's first load holds from the plan's start, since processing waits for it. */
  private followTables(plan: Plan, before: ClockState['tables']): void {
    const tables = tablesOf(plan);
    if (tables.length > 0) this.state.tables = Object.fromEntries(tables.map(({ id }) => [id, before?.[id] ?? 1]));
    this.readers = new Map();
    for (const [service, { tables: names }] of Object.entries(plan.spec.services)) {
      if (names)
        this.readers.set(
          plan.ids[service],
          tables.flatMap(({ name, id }) => (names.includes(name) ? [[name, id]] : [])),
        );
    }
  }

  private set(watermark: number): NodeTimes {
    const { nodes } = this.state;
    if (watermark >= END_OF_TIME) return this.byNode(() => NO_MORE_INPUT);
    for (const { id } of this.nodes) nodes[id] = Math.max(nodes[id], watermark);
    return this.byNode(({ id }) => timeAt(nodes[id]));
  }

  private tick(tick: Tick): NodeTimes {
    const wereOpen = new Set([...this.sources.values()].filter(isOpen));
    const wentBack = new Set<SourceClock>();
    for (const [id, clock] of this.sources) {
      // A source that the tick does not list was added since, and has yet to be heard.
      if (clock.tick(tick.wall, tick.sources[id] ?? { activity: 'active' }, tick.unbroken)) wentBack.add(clock);
    }
    const { nodes } = this.state;
    return this.byNode((node) => {
      const upstream = this.upstreamOf(node);
      const open = upstream.filter(isOpen);
      if (open.length === 0) {
        // The end is not remembered: a file may have grown by the next start.
        const reached = upstream.filter((clock) => wereOpen.has(clock)).map(({ state }) => state.horizon);
        const watermark = Math.max(nodes[node.id], ...reached);
        return { ...this.timeOf(node), watermark, horizon: Infinity, lastRecord: lastRecordOf(upstream) };
      }
      const leading = open.filter((clock) => clock.leads);
      const earned =
        earnedBy(
          leading,
          open.filter((clock) => clock.awaited),
        ) ?? nodes[node.id];
      nodes[node.id] = open.some((clock) => wentBack.has(clock)) ? earned : Math.max(nodes[node.id], earned);
      return this.timeOf(node);
    });
  }

  private timeOf(node: TopologyNode): NodeTime {
    const upstream = this.upstreamOf(node);
    const watermark = this.state.nodes[node.id];
    const outages = upstream.flatMap((clock): Span[] => {
      const othersSend = upstream.some((other) => other !== clock && other.state.activity === 'active');
      const longest = othersSend && clock.state.activity !== 'active' ? LONGEST_ABSENCE_MS : Infinity;
      return clock.state.outages.map(([from, to]) => [from, Math.min(to, from + longest)]);
    });
    const present = Math.max(...upstream.map(({ state }) => state.present));
    const open = upstream.filter(isOpen);
    const leading = open.filter((clock) => clock.leads);
    const reached = leading.length > 0 ? [least(leading, 'horizon')] : open.map(({ state }) => state.horizon);
    return { watermark, horizon: Math.max(watermark, ...reached), present, outages: joined(outages) };
  }

  private upstreamOf(node: TopologyNode): SourceClock[] {
    return node.sources.map((id) => this.sources.get(id) as SourceClock);
  }

  private byNode(timeOf: (node: TopologyNode) => NodeTime): NodeTimes {
    const times: NodeTimes = {};
    for (const node of this.nodes) times[node.id] = timeOf(node);
    for (const [node, tables] of this.readers) {
      const versions = tables.map(([name, id]) => [name, { id, version: this.state.tables?.[id] }]);
      if (node in times) times[node] = { ...times[node], tables: Object.fromEntries(versions) };
    }
    return times;
  }
}

const isOpen = ({ state }: SourceClock): boolean => state.activity !== 'ended';

const lastRecordOf = (clocks: SourceClock[]): number => Math.max(...clocks.map(({ lastRecord }) => lastRecord));

function least(clocks: SourceClock[], mark: 'watermark' | 'horizon'): number {
  return Math.min(...clocks.map(({ state }) => state[mark]));
}

/** Undefined if no source sends or is waited for. */
function earnedBy(leading: SourceClock[], awaited: SourceClock[]): number | undefined {
  if (leading.length === 0) return awaited.length > 0 ? least(awaited, 'watermark') : undefined;
  const sent = least(leading, 'watermark');
  return Math.min(sent, Math.max(least(awaited, 'watermark'), sent - LONGEST_ABSENCE_MS));
}
