/** What the store of views is told and asked, and what it answers. Times are in milliseconds since 1970. */

export const SMALLEST_VIEW_BYTES = 1_000_000;

export interface ViewRecord {
  /** A key of several fields is a JSON list of texts. */
  key: string;
  id: string;
  /** Its event time. */
  time: number;
  value: unknown;
}

export interface ViewPage {
  records: ViewRecord[];
  /** Give it as `cursor` for the next page. Left out on the last. */
  next?: string;
  /** Follow the view from here to get all that it stores after this page was read. */
  position: number;
}

export interface ViewChange extends ViewRecord {
  /** Follow the view from here to get what it stored after this record. */
  position: number;
  /** It was its key's latest record when it was read. One that came out of order is not. */
  latest: boolean;
}

export interface ViewChanges {
  changes: ViewChange[];
  /** The view no longer has all that followed the position that was asked for, so read it anew. */
  gap: boolean;
  position: number;
}

export interface PageQuery {
  /** Only the records of this key. */
  key?: string;
  /** The `next` of the page before. */
  cursor?: string;
  /** Left out: 1,000. A page of large records may hold fewer. */
  limit?: number;
}

export interface PastQuery extends PageQuery {
  /** The first event time that is wanted, and the first that is not. */
  since?: number;
  until?: number;
  /** Which come first. Left out: the newest. */
  order?: 'newest' | 'oldest';
}

export interface ViewUsage {
  records: number;
  bytes: number;
  /** Its `size` in bytes, or less if the disk has no room for that. */
  budget: number;
  /** Records given up to keep within the budget. */
  dropped: number;
  /** It has every record that it stored from this time on. Left out while it is empty. */
  since?: number;
  position: number;
}

export interface ViewSettings {
  key: string[];
  keep: number;
  size: number;
}

/** Some records of an outbox, in its order. */
export interface ViewBatch {
  /** Names the outbox. Positions of another one count anew. */
  origin: string;
  /** How many records the outbox had before these. */
  position: number;
  /** When they were stored, from which `keep` counts. */
  at: number;
  /** Output records, whose route is their event time. */
  bytes: Uint8Array;
  /** In a cluster, where the outbox's topic goes on after them. */
  offset?: number;
}

/** A record that no view can hold, by its place in its batch. */
export type Refusal = [index: number, cause: string];

/** How a view's sink reaches its store. It resolves once the records are on disk, and passes over those that were. */
export type ViewWriter = (batch: ViewBatch) => Promise<Refusal[]>;
