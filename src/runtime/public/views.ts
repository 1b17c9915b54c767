/** A workflow's views, as the API and an embedding program see them. */

import type {
  PageQuery,
  PastQuery,
  ViewChange,
  ViewChanges,
  ViewPage,
  ViewRecord,
  ViewUsage,
} from '../../storage/views/contracts.js';
import type { ViewContent } from '../../workflow/spec.js';

export type { PageQuery, PastQuery, ViewChange, ViewChanges, ViewPage, ViewRecord };

export interface ViewInfo extends ViewUsage {
  name: string;
  /** The fields that make a record's key. */
  key: string[];
  /** What the workflow declares it to hold, for the dashboard. */
  show?: ViewContent;
  keepMs: number;
  /** Why it cannot be read or written. */
  problem?: string;
}

export interface FollowOptions {
  /** Only the records of this key. */
  key?: string;
  /** The `position` of a page or of a change. Left out: from now on. */
  position?: number;
  signal?: AbortSignal;
}

/** Each call but `list` rejects with NOT_FOUND if there is no such view. */
export interface WorkflowViews {
  list(): ViewInfo[];
  /** Each key's latest record by event time, in the order of the keys. */
  latest(view: string, query?: PageQuery): Promise<ViewPage>;
  /** Undefined if the view has no record of that key. */
  get(view: string, key: string): Promise<ViewRecord | undefined>;
  /** The records of one key or of all, by event time. */
  past(view: string, query?: PastQuery): Promise<ViewPage>;
  /** @internal The page of `latest` or `past` as text, which the API need not parse. */
  pageJson(view: string, of: 'latest' | 'past', query: PastQuery): Promise<string>;
  /**
   * Gives every record that the view stores, in that order, starting with an empty update if none waits. They are read
   * from disk as the loop asks, so a slow one holds up nothing. It ends with its signal, the view or the workflow.
   */
  follow(view: string, options?: FollowOptions): Promise<AsyncIterable<ViewChanges>>;
}
