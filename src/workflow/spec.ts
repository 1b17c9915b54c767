/**
 * A workflow after validation: plain JSON data, with defaults filled in, durations in milliseconds and paths absolute.
 * Nodes keep the order in which they were written.
 */

import type { Problem } from '../base/errors.js';
import type { EdgeSpec, KafkaConnectionSpec, SinkSpec, SourceSpec } from './connector-spec.js';

export type * from './connector-spec.js';
export type { FieldMap, FieldSpec, FixField, ValueType } from './field-spec.js';

export interface WorkflowSpec {
  name: string;
  /** Where the embedded broker listens, if a source or sink uses it. */
  broker: BrokerSpec;
  storage: StorageSpec;
  /** `schedulingOf` gives the defaults if it is left out. */
  scheduling?: SchedulingSpec;
  /** Each node reads it from its own file, so it is no part of a plan. */
  cluster?: ClusterSpec;
  sources: Record<string, SourceSpec>;
  services: Record<string, ServiceSpec>;
  sinks: Record<string, SinkSpec>;
  /** Set only at a start: why some of the user's own connectors did not load. Such a spec never becomes a plan. */
  unloaded?: Problem[];
}

export interface ClusterSpec extends KafkaConnectionSpec {
  /** Begins the name of each of its topics, groups and transactions. */
  prefix: string;
  partitions: number;
  /** Left out: 3, or as many as there are brokers. */
  replication?: number;
  /** How long Kafka keeps the journal, outboxes and dead letters. */
  retention: number;
  /** By site. A node takes them from its own file alone. */
  providers?: Record<string, ProviderSpec>;
}

/** Sizes are in bytes. */
export interface Budget {
  size: number;
  /** `drop-unreadable` is for dead letters only. */
  whenFull: 'push-back' | 'drop-oldest' | 'drop-unreadable';
}

export interface StorageSpec {
  journal: Budget;
  /** For each sink. */
  outbox: Budget;
  deadLetters: Budget;
  bundles: number;
  /** How long messages gather for one sync of the journal, in milliseconds. */
  syncInterval: number;
}

export interface SchedulingSpec {
  /** The name of a built-in scheduler, or the path of a module. */
  scheduler: string;
  /** That module, once it is compiled. It is stored with the plan, so a later edit of the file changes nothing unasked. */
  bundle?: { file: string; code: string; map: string };
  params: Record<string, unknown>;
  objective?: ObjectiveSpec;
  /** The workflow's weight when capacity is short. */
  priority: number;
  policy: 'burst' | 'cost' | 'conserve' | 'resilience';
  /** Cents a second. */
  budget?: number;
  /** The first is home. None: this machine alone. */
  sites: Record<string, SiteSpec>;
}

/** The longest that a message may wait, or the fewest records a second that must be taken while any wait. */
export type ObjectiveSpec = { lag: number; throughput?: undefined } | { throughput: number; lag?: undefined };

export interface SiteSpec {
  /** How many replicas it holds, for all workflows together. Left out: any number. */
  slots?: number;
  /** Cents a second for one replica. */
  price: number;
  boot: number;
  /** Cents for each megabyte that leaves it. */
  egress: number;
}

export interface BrokerSpec {
  host: string;
  port: number;
  /** The paths of PEM files. Left out: plain TCP. */
  tls?: { cert: string; key: string };
  /** By name. Text is the user's password. Left out: anyone may connect, publish and subscribe. */
  users?: Record<string, string | BrokerUser>;
}

/** In its filters, `{user}` stands for the user's name. */
export interface BrokerUser {
  password: string;
  /** Left out: where a source listens and no sink publishes. */
  publish?: string[];
  /** Left out: nothing. */
  subscribe?: string[];
}

export interface ReplicaRange {
  min: number;
  max: number;
}

/** Exactly one of `module` and `use` is set. */
export interface ServiceSpec {
  from: EdgeSpec[];
  module?: string;
  use?: string;
  params: Record<string, unknown>;
  /** A fixed number has `min` equal to `max`. Left out: the scheduler decides. */
  replicas?: ReplicaRange;
  /** How many keys may hold state. Left out: `DEFAULT_MAX_KEYS`. */
  maxKeys?: number;
  /** The site that it is pinned to. Left out: it is movable. */
  site?: string;
}

/** How the scheduler gets more nodes at a site. Durations are in milliseconds. */
interface Provided {
  /** Of each node. */
  slots: number;
  /** How long a node may take to come up, beyond its site's `boot`. */
  timeout: number;
}

export interface ProcessProviderSpec extends Provided {
  type: 'process';
  workers: number;
}

export interface CommandProviderSpec extends Provided {
  type: 'command';
  start: string;
  stop: string;
}

/** It has exactly one of `statefulSet` and `deployment`. */
export interface KubernetesProviderSpec extends Provided {
  type: 'kubernetes';
  namespace?: string;
  statefulSet?: string;
  deployment?: string;
  /** As written: a relative path starts from the workflow's folder. */
  kubeconfig?: string;
  context?: string;
}

/** How the scheduler gets more nodes at a site. */
export type ProviderSpec = ProcessProviderSpec | CommandProviderSpec | KubernetesProviderSpec;
