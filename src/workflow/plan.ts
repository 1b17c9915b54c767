/**
 * A plan is a workflow as it is deployed: its spec, the ids of its nodes and the version of each service. Plans are
 * stored, so these shapes are a stored format.
 */

import { randomBytes, randomInt } from 'node:crypto';
import { outputName } from './graph.js';
import type {
  CodeOrigin,
  EdgeSpec,
  ReplicaRange,
  ServiceSpec,
  SinkSpec,
  SourceSpec,
  TableSpec,
  WorkflowSpec,
} from './spec.js';

/** All that decides a workflow's results, and the limits on its pools. Their sizes at any moment are no part of it. */
export interface Plan {
  revision: number;
  spec: WorkflowSpec;
  /** Stored data refers to nodes by id. An id is never reused, even for the same name. */
  ids: Record<string, number>;
  nextId: number;
  deployments: Record<string, Deployment>;
  /** By table, the random id that its versions are stored under. Other settings give other rows, and so a new id. */
  tableIds?: Record<string, string>;
  /** The slots of each edge that has a share. */
  partitions?: Partitions;
  /** By service, the last range that left the scheduler a choice. It outlasts a fixed size. */
  bounds?: Record<string, ReplicaRange>;
  /** By source id, the revision that its messages are journalled under. Left out: 0. */
  sourceRevisions?: Record<number, number>;
  /** The revisions that were replaced or removed while the journal might hold their messages. */
  earlierSources?: EarlierSource[];
  /** What the ids of records end in, oldest first. */
  idTags?: IdTag[];
  /** Sinks that were removed while their outboxes might hold records. */
  retiredSinks: { id: number; name: string; spec: SinkSpec }[];
  /** Parents first. Left out: all of it is the trunk. */
  branches?: Branch[];
  nextBranchId?: number;
  /** It takes back a version, so it may overtake a branch. If `urgent`, it does so however little that is behind. */
  rollback?: 'urgent' | 'asked';
}

/** The services and sinks that fall behind together. */
export interface Branch {
  id: number;
  /** The ids of the slow services that its members follow, or once followed. */
  heads: number[];
  /** Parents first. Users know the branch by the first. */
  members: string[];
  /** The ids of the logs that it reads, by the id of the trunk or branch that writes each. */
  logs: Record<number, number>;
}

/** What a user asks for: a workflow, and the hash of each service's code. Every change is a new blueprint. */
export interface Blueprint {
  spec: WorkflowSpec;
  bundles: Record<string, string>;
}

/** What loading a service's module showed. */
export interface ServiceDescription {
  version: string;
  /** It has a `key`, or is `sole`. */
  keyed: boolean;
  /** It remembers and has no `key`, so it is one subscription. */
  sole?: boolean;
  /** How many records one replica awaits at once. */
  concurrency: number;
  /** It tries failed calls again, so a record may wait for as long as an outage lasts. */
  retries?: boolean;
  /** Its code reads no clock, chance or outside world, so a replay gives the same output. */
  repeatable?: boolean;
  states: string[];
  /** Those of its states that RxJS's operators or a query's steps keep. Left out: it was described before they kept any. */
  operators?: string[];
  /** For a query, the aggregates within those states. */
  accumulators?: string[];
  /** By the place of each unnamed operator, such as `scan#2`, an excerpt of its callbacks. */
  callbacks?: Record<string, string>;
  /** The states for which it has a migration. */
  migrates: string[];
  /** The states for which it has a way back. */
  reverts?: string[];
}

export interface Deployment extends ServiceDescription {
  /** The content hash of its bundle. */
  bundle: string;
  /** The plan revision that last changed its code, params or table. */
  codeRevision: number;
  /** Names its keyed state in the checkpoint. A reset takes a new table. */
  table: number;
  /** A state value is stamped with this list's length when written, and passes the later steps when next read. */
  migrations: MigrationStep[];
  /** From the places of operators that have moved to the names under which their state is kept. */
  renames?: Record<string, string>;
  /** What a rollback returns to. A rollback clears it, so that a second one cannot bring the bad version back. */
  previous?: PreviousVersion;
  /** The states that it migrates with no `revert`. Their earlier values are kept until it has passed its probation. */
  keeps?: string[];
  /** When its code or params last changed, in epoch milliseconds. Unset for a new service, and by a rollback. */
  deployedAt?: number;
}

export interface PreviousVersion extends CodeOrigin, Pick<ServiceSpec, 'params'> {
  bundle: string;
  version: string;
  table: number;
  /** The length of its list of migrations. */
  stamp: number;
}

export interface MigrationStep {
  bundle: string;
  fromVersion: string;
  states: string[];
  /** It undoes the step before it, with the bundle's `revert`. */
  back?: boolean;
  /** The states for which it does so with the values that were kept. */
  restores?: string[];
}

/** From the first slot up to, but without, the second. */
export type SlotRange = [number, number];

/** The part of an output that one reader takes. */
export interface Partition {
  /** Seeds the hash, so that a share of a share is not the same keys again. */
  salt: string;
  ranges: SlotRange[];
}

/** By `partitionKey`. */
export type Partitions = Record<string, Partition>;

/** The settings that a source once had, kept to decode the messages that arrived under them. */
export interface EarlierSource {
  id: number;
  revision: number;
  /** The source whose readers get its messages. If the plan has none of that name, they become dead letters. */
  name: string;
  /** Only those that decoding reads. */
  settings: SourceSpec;
  /** Epoch milliseconds. */
  replacedAt: number;
}

/**
 * A record's id starts with its place in the journal, and a new or restored journal gives out places that another
 * has used. So the ids that sinks send end in a random tag, which changes wherever a journal goes its own way.
 */
export interface IdTag {
  /** The first journal entry that it is for. */
  from: number;
  tag: string;
}

/** The range, if it leaves the scheduler a choice. */
export function boundsOf(range: ReplicaRange | undefined): ReplicaRange | undefined {
  return range && range.min < range.max ? range : undefined;
}

/** The limits on a service's pool. One subscription cannot be divided, whatever the workflow asks for. */
export function replicasOf({ spec, deployments }: Plan, service: string): ReplicaRange | undefined {
  return deployments[service]?.sole ? { min: 1, max: 1 } : spec.services[service]?.replicas;
}

export function bundlesOf(plan: Plan): string[] {
  const all = Object.values(plan.deployments).flatMap(({ bundle, migrations, previous }) => [
    bundle,
    ...(previous ? [previous.bundle] : []),
    ...migrations.map((step) => step.bundle),
  ]);
  return [...new Set(all)];
}

export interface PlannedTable {
  id: string;
  name: string;
  spec: TableSpec;
}

export function tablesOf({ spec, tableIds = {} }: Plan): PlannedTable[] {
  return Object.entries(spec.tables ?? {}).map(([name, table]) => ({ id: tableIds[name], name, spec: table }));
}

/** The ids of the tables that these services read. Left out: those of all that it has a deployment for. */
export function tablesReadBy(plan: Plan, services = Object.keys(plan.deployments)): string[] {
  const names = services.flatMap((name) => plan.spec.services[name].tables ?? []);
  return tablesOf(plan).flatMap(({ id, name }) => (names.includes(name) ? id : []));
}

export function blueprintOf({ spec, deployments }: Plan): Blueprint {
  const bundles = Object.fromEntries(Object.entries(deployments).map(([name, { bundle }]) => [name, bundle]));
  return { spec: structuredClone(spec), bundles };
}

/** `tags` with a new one for the entries from `from` on. */
export function withNewTag(tags: IdTag[] | undefined, from: number): IdTag[] {
  return [...(tags ?? []), { from, tag: randomBytes(5).toString('hex') }];
}

/** Entries before the first tag were journalled in format 1, and keep the ids that they had. */
export function taggedId(id: string, tags: IdTag[]): string {
  for (let at = tags.length - 1; at >= 0; at--) {
    const { from, tag } = tags[at];
    if (from === 1 || from <= Number.parseInt(id, 10)) return `${id}~${tag}`;
  }
  return id;
}

const FIRST_BACKFILLED = 2 ** 40;

/** A backfill stores its rows before its plan, and may be given up. So its table has a number that no plan counts up to. */
export const newBackfilledTable = (): number => FIRST_BACKFILLED + randomInt(FIRST_BACKFILLED);

/** Such a table has rows in the state store when the first plan that has it begins. */
export const isBackfilled = (table: number): boolean => table >= FIRST_BACKFILLED;

/** The backfilled table that `after` brings. */
export function tableToBackfill(before: Plan, after: Plan): number | undefined {
  const isNew = ([name, { table }]: [string, Deployment]): boolean =>
    isBackfilled(table) && before.deployments[name]?.table !== table;
  return Object.entries(after.deployments).find(isNew)?.[1].table;
}

/** The plan in which the service's state is that table's. State that it would have inherited can still be rolled back. */
export function withBackfilledTable(plan: Plan, service: string, table: number): Plan {
  const deployment = plan.deployments[service];
  if (!deployment.keyed) return plan;
  const { previous } = deployment;
  const inherited = previous?.table === deployment.table && { previous: { ...previous, table } };
  const backfilled = { ...deployment, ...inherited, table, codeRevision: plan.revision };
  return { ...plan, deployments: { ...plan.deployments, [service]: backfilled } };
}

const PROBATION_MS = 600_000;

/** Whether a jump in its failures would still roll this version back. */
export function isOnProbation(deployment: Deployment): boolean {
  return deployment.keeps !== undefined || isRecent(deployment);
}

export function isRecent({ deployedAt }: Deployment): boolean {
  return deployedAt !== undefined && Date.now() - deployedAt < PROBATION_MS;
}

export function partitionKey(reader: string, edge: EdgeSpec): string {
  return `${reader} ${outputName(edge)}`;
}
