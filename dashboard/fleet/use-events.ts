import { useMemo, useState } from 'preact/hooks';
import type { Api, ApiError } from '../api.js';
import { usePolling } from '../hooks.js';
import { type Entry, EventLog, type Filter, PAGE_ENTRIES } from './event-log.js';

const POLL_MS = 1000;

export interface Events {
  events: Entry[];
  isLoading: boolean;
  error?: ApiError;
  /** Shows older ones. Left out if there are none. */
  more?(): void;
}

interface Loaded {
  log: EventLog;
  wanted: number;
  events: Entry[];
  hasOlder: boolean;
}

export function useEvents(api: Api, views: string[], filter: Filter, isActive = true): Events {
  const log = useMemo(() => new EventLog(api, views, filter), [api, JSON.stringify([views, filter])]);
  const [loaded, setLoaded] = useState<Loaded>();
  const [asked, setAsked] = useState(0);
  const show = (wanted: number): void => {
    const entries = log.entries();
    const hasOlder = log.hasOlder || entries.length > log.wanted;
    setLoaded({ log, wanted, events: entries.slice(0, log.wanted), hasOlder });
  };
  const error = usePolling(
    POLL_MS,
    (isWanted) => async () => {
      if (!isActive) return;
      for await (const _answer of log.load()) {
        if (!isWanted()) return;
        // A search of a long past shows what it has found so far.
        if (log.hasOlder && log.entries().length < log.wanted) show(0);
      }
      if (isWanted()) show(log.wanted);
    },
    [log, asked, isActive],
  );
  const more = (): void => {
    log.wanted += PAGE_ENTRIES;
    setAsked(asked + 1);
  };
  const isLoading = loaded?.log !== log || loaded.wanted !== log.wanted;
  return { events: loaded?.events ?? NONE, isLoading, error, more: loaded?.hasOlder ? more : undefined };
}

const NONE: Entry[] = [];
