/** What all the parts of one node share. */

import type { Condition } from '../base/waiting.js';
import type { Connectors } from '../connector/connect.js';
import type { ConnectorContext } from '../connector/define.js';
import type { Follower } from '../kafka/follower.js';
import type { Transactor, Writer } from '../kafka/writers.js';
import type { Lifecycle } from '../runtime/index.js';
import type { DocumentStore } from '../storage/contracts.js';
import type { TableStore } from '../storage/table-store.js';
import type { Logger } from '../telemetry/logger.js';
import type { Plan } from '../workflow/plan.js';
import type { ClusterSpec } from '../workflow/spec.js';
import type { Control } from './control.js';
import type { ClusterProgress } from './progress.js';
import { ANYWHERE } from './stages.js';
import type { Table } from './table.js';
import type { Topics } from './topics.js';

/** A heartbeat's delay only ever makes the leader seem behind, so the highest of so many readings is taken. */
const READINGS = 30;
/** A smaller difference may be nothing but that delay. */
const LEAST_SKEW_MS = 500;
const WARNING_SKEW_MS = 2000;
const READINGS_BEFORE_WARNING = 5;

/** What a node says of itself when it starts. */
export interface NodeIdentity {
  name: string;
  site: string;
  /** The most replicas of one service that it runs. */
  slots: number;
  /** Cents a second. */
  price: number;
  /** It takes only what is pinned to its site. */
  pinnedOnly: boolean;
}

export interface NodeContext {
  identity: NodeIdentity;
  spec: ClusterSpec;
  topics: Topics;
  follower: Follower;
  writer: Writer;
  /** While `hurried` holds, a slow Kafka is given up on sooner. */
  openTransactor(id: string, hurried: () => boolean): Transactor;
  control: Control;
  progress: ClusterProgress;
  /** Sources' notes, which a node reads only once it is a reader. */
  notes(): Table;
  /** The versions of tables, which a node reads only once a plan has one. */
  tables(): Pick<DocumentStore, 'get'> & {
    /** If set, it is given each document before that is deleted. */
    retire?: (name: string, document: unknown) => Promise<void>;
    readonly store: TableStore;
    readonly topic: Table;
    through(commit: Transactor['commit']): Pick<DocumentStore, 'put'>;
  };
  /** Notified whenever anything is read from Kafka, or some work of this node ends. */
  changed: Condition;
  lifecycle: Lifecycle;
  clock: ClusterClock;
  log: Logger;
  connectors: Connectors;
  connectorContext(name: string): ConnectorContext;
  /** The plan that the trunk's epochs now run under, with its paths moved to this node's folder. */
  runningPlan(): Plan | undefined;
}

export function zonesOf({ site, pinnedOnly }: NodeIdentity): string[] {
  return pinnedOnly ? [site] : [site, ANYWHERE];
}

/** How long a node may be silent before Kafka gives its work to others. */
export const sessionMs = ({ settings }: ClusterSpec): number => Number(settings?.['session.timeout.ms'] ?? 6000);

export async function disconnect({ follower, writer }: NodeContext): Promise<void> {
  await Promise.allSettled([follower.close(), writer.close()]);
}

/** Every node stamps messages by the clock of the node that leads, so a wrong clock makes none of them late. */
export class ClusterClock {
  private leader: string | undefined;
  private readings: number[] = [];
  private skew = 0;
  private warned = false;

  constructor(private readonly log: Logger) {}

  now(): number {
    return Date.now() + this.skew;
  }

  /** Takes the system time in a heartbeat of the node that leads. */
  hear(leader: string, sentAt: number): void {
    if (leader !== this.leader) this.readings = [];
    this.leader = leader;
    this.readings = [...this.readings.slice(1 - READINGS), sentAt - Date.now()];
    const skew = Math.max(...this.readings);
    this.skew = Math.abs(skew) < LEAST_SKEW_MS ? 0 : skew;
    const differs = Math.abs(skew) > WARNING_SKEW_MS && this.readings.length >= READINGS_BEFORE_WARNING;
    if (differs && !this.warned) {
      const how = `${Math.round(Math.abs(skew) / 1000)} s ${skew > 0 ? 'behind' : 'ahead of'}`;
      this.log.warn(
        { leader, skewMs: skew },
        `This node's clock is ${how} that of the node that leads. Its messages get the leader's time; check NTP on both`,
      );
    }
    this.warned = differs;
  }
}
