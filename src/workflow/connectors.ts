/**
 * The registry of built-in connectors, and the questions that other code asks about a source or a sink.
 *
 * `app/connectors.ts` fills the registry. Every answer comes from the connector's declared traits, so nothing outside
 * a connector's own files tests its type. Worker threads inherit the traits. A user's own connector carries its
 * traits in its spec.
 */
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import type { ZodType } from 'zod';
import type {
  CommonSinkSpec,
  CommonSourceSpec,
  CommonTableSpec,
  ConnectorSpec,
  SinkTraits,
  SourceSpec,
  SourceTraits,
  Traits,
  ViewSpec,
  WorkflowSpec,
} from './spec.js';

export const CONNECTOR_SECTIONS = ['sources', 'tables', 'sinks'] as const;
export type ConnectorSection = (typeof CONNECTOR_SECTIONS)[number];

export function isConnectorSection(section: unknown): section is ConnectorSection {
  return CONNECTOR_SECTIONS.includes(section as ConnectorSection);
}

export interface BuiltInConnector<T extends Traits = Traits> {
  description?: string;
  /** Checks all of the node's keys, those that every source or sink has included. */
  settings: ZodType<ConnectorSpec, unknown>;
  docs?: Readonly<Record<string, string>>;
  traits: T;
}

export interface Registry {
  sources: Record<string, BuiltInConnector<SourceTraits>>;
  tables: Record<string, BuiltInConnector>;
  sinks: Record<string, BuiltInConnector<SinkTraits>>;
}

type TraitTable = Record<ConnectorSection, Map<string, Traits>>;

const TRAITS_KEY = 'contraflow-connector-traits';

let registry: Registry | undefined;
let traitTable = getEnvironmentData(TRAITS_KEY) as TraitTable | undefined;

/** Call it before any workflow is read, and before any worker thread starts. */
export function registerConnectors(given: Registry): void {
  const tableOf = (connectors: Record<string, BuiltInConnector>): Map<string, Traits> =>
    new Map(Object.entries(connectors).map(([type, { traits }]) => [type, traits]));
  registry = given;
  traitTable = { sources: tableOf(given.sources), tables: tableOf(given.tables), sinks: tableOf(given.sinks) };
  setEnvironmentData(TRAITS_KEY, traitTable);
}

export function builtInConnectors(): Registry {
  return registry ?? unregistered();
}

function unregistered(): never {
  throw new Error('No connectors are registered; import app/connectors.ts first');
}

/** A source or sink, which may not have passed its schema yet. */
export interface ConnectorNode {
  type?: unknown;
  traits?: unknown;
}

/** A type that nothing knows has no traits. */
export function traitsOf(section: 'sources', node: ConnectorNode): SourceTraits;
export function traitsOf(section: 'sinks', node: ConnectorNode): SinkTraits;
export function traitsOf(section: ConnectorSection, node: ConnectorNode): Traits;
export function traitsOf(section: ConnectorSection, { type, traits }: ConnectorNode): Traits {
  if (typeof type !== 'string') return {};
  return (traitTable ?? unregistered())[section].get(type.toLowerCase()) ?? traits ?? {};
}

/** The value of the setting that a trait names. */
export function settingOf<T>(node: object, setting: string | undefined): T | undefined {
  return setting === undefined ? undefined : (node as Record<string, T>)[setting];
}

export function isFiniteSource(source: ConnectorNode): boolean {
  return traitsOf('sources', source).finite === true;
}

/** Whether a run ends by itself, since all of its sources do. */
export function isFiniteWorkflow({ sources }: Pick<WorkflowSpec, 'sources'>): boolean {
  return Object.values(sources).every(isFiniteSource);
}

const DEFAULT_HISTORY_MS = 86_400_000;

/** For how long one machine keeps its journal. Files are their own history. */
export function historyOf(spec: WorkflowSpec): number {
  return spec.storage.history ?? (isFiniteWorkflow(spec) ? 0 : DEFAULT_HISTORY_MS);
}

export function isPosted(source: ConnectorNode): boolean {
  return traitsOf('sources', source).posted === true;
}

export function isView<Sink extends ConnectorNode>(sink: Sink): sink is Sink & ViewSpec {
  return traitsOf('sinks', sink).view === true;
}

export function usesEmbeddedBroker(section: ConnectorSection, node: ConnectorNode): boolean {
  const { fallback } = traitsOf(section, node);
  return fallback?.to === 'embedded-broker' && !settingOf(node, fallback.setting);
}

export function usesClusterKafka(section: ConnectorSection, node: ConnectorNode): boolean {
  const { fallback } = traitsOf(section, node);
  return fallback?.to === 'cluster' && !settingOf(node, fallback.setting);
}

export function topicFiltersOf(source: ConnectorNode): string[] {
  return [settingOf<string | string[]>(source, traitsOf('sources', source).topics) ?? []].flat();
}

export function topicTemplateOf(sink: ConnectorNode): string | undefined {
  const { route } = traitsOf('sinks', sink);
  return route?.holds === 'template' ? settingOf(sink, route.setting) : undefined;
}

/** The setting with the file that a source reads or a sink writes. */
export function fileSettingOf(section: ConnectorSection, node: ConnectorNode): string | undefined {
  const { paths = {} } = traitsOf(section, node);
  return Object.keys(paths).find((setting) => paths[setting] === (section === 'sinks' ? 'output' : 'input'));
}

export function fileOf(section: ConnectorSection, node: ConnectorNode): string | undefined {
  return settingOf(node, fileSettingOf(section, node));
}

/** Whether `after` can go on from the position that `before` reached. */
export function keepsPosition(before: SourceSpec, after: SourceSpec): boolean {
  const [old, now] = [traitsOf('sources', before), traitsOf('sources', after)];
  // A module lies in another folder when its workflow is applied from another machine.
  if (typeLabel(before) !== typeLabel(after)) return !old.ownPosition && !now.ownPosition;
  const isUnchanged = (setting: string): boolean =>
    isDeepStrictEqual(settingOf(before, setting), settingOf(after, setting));
  return old.finite === now.finite && (now.positionDependsOn ?? []).every(isUnchanged);
}

/** The type as the status and diagrams show it. A module is named without its folders. */
export function typeLabel({ type }: ConnectorSpec): string {
  return isModulePath(type) ? basename(type) : type;
}

const MODULE_PATH = /^(?:[./~]|[A-Za-z]:[/\\])|^[^@].*\.[cm]?[jt]s$/;

export function isModulePath(type: string): boolean {
  return MODULE_PATH.test(type);
}

/** Fits a path and the name of a package. A plain word is kept for built-in types, so that a slip in one is noticed. */
export const OWN_TYPE = /[-_./\\@]/;

export function isOwnType(section: ConnectorSection, type: unknown): type is string {
  return (
    typeof type === 'string' && OWN_TYPE.test(type) && !(traitTable ?? unregistered())[section].has(type.toLowerCase())
  );
}

/** The keys that the runtime reads itself. All others belong to the connector. */
export const COMMON_KEYS: Record<ConnectorSection, readonly string[]> = {
  sources: [
    'type',
    'site',
    'format',
    'proto',
    'message',
    'protoDefaults',
    'profile',
    'fields',
    'time',
    'dateOrder',
    'decimal',
    'timezone',
    'lateness',
    'maxAhead',
    'idleTimeout',
    'dedupe',
    'dedupeFor',
  ] satisfies (keyof CommonSourceSpec)[],
  tables: ['type', 'site', 'key', 'every'] satisfies (keyof CommonTableSpec)[],
  sinks: ['type', 'from', 'site'] satisfies (keyof CommonSinkSpec)[],
};

/** The keys that loading a workflow adds. */
export const DERIVED_KEYS: Record<ConnectorSection, readonly string[]> = {
  sources: ['assemble', 'schema', 'traits', 'bundle'] satisfies (keyof CommonSourceSpec)[],
  tables: ['traits', 'bundle'] satisfies (keyof CommonTableSpec)[],
  sinks: ['traits', 'bundle'] satisfies (keyof CommonSinkSpec)[],
};

export function isOwnSetting(section: ConnectorSection, key: unknown): boolean {
  return typeof key === 'string' && !COMMON_KEYS[section].includes(key) && !DERIVED_KEYS[section].includes(key);
}

export function ownSettingsOf(section: ConnectorSection, node: object): Record<string, unknown> {
  return Object.fromEntries(Object.entries(node).filter(([key]) => isOwnSetting(section, key)));
}
