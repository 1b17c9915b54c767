/** A slot is a source of the plan with the feed that runs it. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { ConnectorContext, Connectors } from '../../connector/connector.js';
import type { JournalEnd } from '../../storage/contracts.js';
import type { Tick } from '../../storage/entries.js';
import type { BrokerSpec, SourceSpec } from '../../workflow/spec.js';
import { FileFeed } from './file-feed.js';
import { httpSource, LiveFeed, type LiveHooks } from './live-feed.js';
import type { SourceNotes } from './once/source-notes.js';

export interface IntakeSource {
  id: number;
  revision?: number;
  name: string;
  spec: SourceSpec;
  /** Where to go on from, if the last tick does not list it. */
  resume?: Tick['sources'][number];
}

export interface Slot extends IntakeSource {
  feed: LiveFeed | FileFeed;
  /** Where it listens, if it uses the embedded broker. */
  broker?: BrokerSpec;
}

export interface SlotParts {
  journal: JournalEnd;
  connectors: Connectors;
  context: (name: string) => ConnectorContext;
  notes: (name: string) => SourceNotes;
}

export interface FeedHooks extends LiveHooks {
  lastTick: Tick | undefined;
  fetched(): void;
  failed(error: unknown): void;
}

/** The old slot if it runs with these settings, or else a new one that is not yet started. */
export function slotFor(wanted: IntakeSource, old: Slot | undefined, parts: SlotParts, hooks: FeedHooks): Slot {
  const { id, name, spec } = wanted;
  const { connectors, context, journal } = parts;
  const broker = spec.type === 'mqtt' && !spec.url ? context(name).broker : undefined;
  const same = old?.feed.running && old.revision === wanted.revision;
  if (same && isDeepStrictEqual([old.name, old.spec, old.broker], [name, spec, broker])) return old;
  const source = spec.type === 'http' ? httpSource : connectors.source(spec, context(name));
  if (source.kind === 'live') {
    return { ...wanted, broker, feed: new LiveFeed(source, spec.idleTimeout, journal, parts.notes(name), hooks) };
  }
  const progress = !old || sameFile(old.spec, spec) ? (hooks.lastTick?.sources[id] ?? wanted.resume) : undefined;
  return { ...wanted, feed: new FileFeed(source, progress, parts.notes(name), hooks.fetched, hooks.failed) };
}

export async function stopFeeds(slots: Slot[], { context }: SlotParts): Promise<void> {
  const stops = slots.map(({ name, feed }) =>
    feed.stop().catch((error) => {
      context(name).log.warn({ problem: messageOf(error) }, 'The source did not stop cleanly');
    }),
  );
  await Promise.all(stops);
}

/** What a tick says of them. */
export function tickSources(slots: Slot[]): Tick['sources'] {
  const sources: Tick['sources'] = {};
  for (const { id, feed } of slots) {
    sources[id] = { activity: feed.activity(), position: feed.position };
    if (feed instanceof LiveFeed && feed.takeUnlinked()) sources[id].unlinked = true;
  }
  return sources;
}

/** Whether the tick lists a source that is gone, or a position in a file that is no longer read. */
export function isOutdated(tick: Tick | undefined, slots: Slot[]): boolean {
  return Object.entries(tick?.sources ?? {}).some(([id, { position }]) => {
    const feed = slots.find((slot) => slot.id === Number(id))?.feed;
    return !feed || (feed instanceof FileFeed && feed.position !== position);
  });
}

/** The unfinished file whose turn follows that of the source `turn`. */
export function nextFile(slots: Slot[], turn: number | undefined): { id: number; feed: FileFeed } | undefined {
  const unread = slots.flatMap(({ id, feed }) => (feed instanceof FileFeed && !feed.exhausted ? [{ id, feed }] : []));
  return unread.find(({ id }) => turn === undefined || id > turn) ?? unread[0];
}

/** A position means nothing in another file, or in the same bytes framed another way. */
function sameFile(a: SourceSpec, b: SourceSpec): boolean {
  return a.type === 'file' && b.type === 'file' && a.path === b.path && a.format === b.format;
}
