/** The rule: a watermark follows from the journal alone. It is worked out in journal order, and moves only at ticks. */

import type { Tick } from '../storage/entries.js';
import { usesArrivalTime } from '../workflow/arrival-time.js';
import type { Plan } from '../workflow/plan.js';
import type { SourceSpec } from '../workflow/spec.js';
import { isPooled, type Topology } from '../workflow/topology.js';

/** Earlier than any date. Unlike -Infinity, it survives JSON. */
export const NO_WATERMARK = -8.64e15;

interface SourceClock {
  newest: number;
  /** The wall time of the last tick that followed one of its records; 0 while that tick is still to come. */
  heardAt: number;
  watermark: number;
}

export interface ClockState {
  sources: Record<number, SourceClock>;
  nodes: Record<number, number>;
}

/** By node id. Infinity: all of the node's sources have ended. */
export type Watermarks = Record<number, number>;

export class Clock {
  private specs = new Map<number, SourceSpec>();
  private topology: Topology = new Map();

  constructor(private state: ClockState = { sources: {}, nodes: {} }) {}

  snapshot(): ClockState {
    return structuredClone(this.state);
  }

  /** Returns where each node's watermark stands. A new node starts at that of its sources. */
  follow(plan: Plan, topology: Topology): Watermarks {
    this.topology = topology;
    this.specs = new Map(Object.entries(plan.spec.sources).map(([name, spec]) => [plan.ids[name], spec]));
    const { sources, nodes } = this.state;
    this.state = { sources: {}, nodes: {} };
    for (const id of this.specs.keys()) {
      this.state.sources[id] = sources[id] ?? { newest: NO_WATERMARK, heardAt: 0, watermark: NO_WATERMARK };
    }
    for (const node of [...topology.values()].filter(isPooled)) {
      this.state.nodes[node.id] =
        nodes[node.id] ?? Math.min(...node.sources.map((id) => this.state.sources[id].watermark));
    }
    return { ...this.state.nodes };
  }

  /** Takes the newest event time that each source gave in an epoch. */
  observe(newest: Record<number, number>): void {
    for (const [id, time] of Object.entries(newest)) {
      const source = this.state.sources[Number(id)];
      source.newest = Math.max(source.newest, time);
      source.heardAt = 0;
    }
  }

  /** Watermarks that fire no timer. */
  standstill(): Watermarks {
    return Object.fromEntries(Object.keys(this.state.nodes).map((id) => [id, NO_WATERMARK]));
  }

  tick(tick: Tick): Watermarks {
    const { sources, nodes } = this.state;
    const holding = new Set<number>();
    const open = new Set<number>();
    for (const [id, spec] of this.specs) {
      // A source that the tick does not list was added since, and has yet to be heard.
      const activity = tick.sources[id]?.activity ?? 'active';
      const source = sources[id];
      source.heardAt ||= tick.wall;
      const byArrival = spec.type !== 'file' && usesArrivalTime(spec);
      // A connected source that has gone quiet lets time pass, or its last windows would never close.
      const quiet = activity === 'idle' ? Math.max(0, tick.wall - source.heardAt - spec.idleTimeout) : 0;
      if (byArrival) source.watermark = tick.wall - 1;
      else if (source.newest > NO_WATERMARK) source.watermark = source.newest - spec.lateness - 1 + quiet;
      if (activity !== 'ended') open.add(id);
      if (activity === 'active' || byArrival) holding.add(id);
    }

    const watermarks: Watermarks = {};
    for (const { id, sources: upstream } of [...this.topology.values()].filter(isPooled)) {
      const marks = (among: Set<number>): number[] =>
        upstream.filter((source) => among.has(source)).map((source) => sources[source].watermark);
      const held = marks(holding);
      nodes[id] = Math.max(nodes[id], held.length > 0 ? Math.min(...held) : Math.max(...marks(open)));
      // The end is not remembered: a file may have grown by the next start.
      watermarks[id] = marks(open).length === 0 ? Infinity : nodes[id];
    }
    return watermarks;
  }
}
