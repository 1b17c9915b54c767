import type { Condition } from '../base/waiting.js';
import type { ConnectorContext, Connectors } from '../connector/connector.js';
import type { Follower } from '../kafka/follower.js';
import type { Writer } from '../kafka/writers.js';
import type { Logger } from '../telemetry/logger.js';
import type { Plan } from '../workflow/plan.js';
import type { ClusterSpec } from '../workflow/spec.js';
import type { ClusterClock } from './cluster-clock.js';
import type { Control } from './control.js';
import type { ClusterProgress } from './progress.js';
import type { Table } from './table.js';
import type { Topics } from './topics.js';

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

/** What all the parts of one node share. */
export interface NodeContext {
  identity: NodeIdentity;
  spec: ClusterSpec;
  topics: Topics;
  follower: Follower;
  writer: Writer;
  control: Control;
  progress: ClusterProgress;
  /** Sources' notes, which a node reads only once it is a reader. */
  notes(): Table;
  /** Notified whenever anything is read from Kafka, or some work of this node ends. */
  changed: Condition;
  clock: ClusterClock;
  log: Logger;
  connectors: Connectors;
  connectorContext(name: string): ConnectorContext;
  /** The plan that epochs now run under, with its paths moved to this node's folder. */
  runningPlan(): Plan | undefined;
}
