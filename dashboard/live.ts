import { useState } from 'preact/hooks';
import type { Overview, Settings } from '../src/api/routes/dashboard.js';
import type { StoredDeadLetter, WorkflowStatus } from '../src/runtime/public/handles.js';
import type { Api, ApiError } from './api.js';
import { usePolling } from './hooks.js';

const POLL_MS = 1000;
const KEPT_SAMPLES = 900;
/** Reading dead letters costs the runtime disk time, so only a few are read unasked. */
const FEW_LETTERS = 50;

export interface Live extends Required<Overview> {
  settings: Settings;
  receivedAt: number;
  /** The nodes that have dead letters left. */
  lettered: string[];
}

export const lettersLeft = ({ deadLetters, retriedLetters = 0 }: WorkflowStatus): number =>
  Math.max(0, deadLetters - retriedLetters);

/** A node's own count never falls, so it says only which nodes may have some. */
async function letteredNodes(api: Api, status: WorkflowStatus, last: Live | undefined): Promise<string[]> {
  const left = lettersLeft(status);
  if (left === 0) return [];
  const nodes = [...status.sources, ...status.services, ...status.sinks];
  const suspects = nodes.filter(({ deadLetters }) => Object.keys(deadLetters).length > 0).map(({ name }) => name);
  if (left > FEW_LETTERS || suspects.length < 2) return suspects;
  if (last?.status.deadLetters === status.deadLetters && lettersLeft(last.status) === left) return last.lettered;
  return api.get<{ letters: StoredDeadLetter[] }>('dead-letters', { workflow: status.name, limit: FEW_LETTERS }).then(
    ({ letters }) => letters.map(({ node }) => node),
    () => suspects,
  );
}

/** The last answer stays while the runtime is away. */
export function useLive(api: Api): { live?: Live; error?: ApiError } {
  const [live, setLive] = useState<Live>();
  const error = usePolling(
    POLL_MS,
    (wanted) => {
      let last: Live | undefined;
      return async () => {
        const settings = last?.settings ?? (await api.get<Settings>('dashboard/settings'));
        const cursors = { after: last?.samples.at(-1)?.at, changedAt: last?.history.at(-1)?.at };
        const news = await api.get<Overview>('dashboard/overview', cursors);
        const samples = [...(last?.samples ?? []), ...news.samples].slice(-KEPT_SAMPLES);
        const lettered = await letteredNodes(api, news.status, last);
        last = {
          ...news,
          settings,
          samples,
          lettered,
          history: news.history ?? last?.history ?? [],
          receivedAt: Date.now(),
        };
        if (wanted()) setLive(last);
      };
    },
    [api],
  );
  return { live, error };
}
