import { useState } from 'preact/hooks';
import type { Overview, Settings } from '../src/api/routes/dashboard.js';
import type { Api, ApiError } from './api.js';
import { usePolling } from './hooks.js';

const POLL_MS = 1000;
const KEPT_SAMPLES = 900;

export interface Live extends Required<Overview> {
  settings: Settings;
  receivedAt: number;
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
        last = { ...news, settings, samples, history: news.history ?? last?.history ?? [], receivedAt: Date.now() };
        if (wanted()) setLive(last);
      };
    },
    [api],
  );
  return { live, error };
}
