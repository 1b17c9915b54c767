import { useEffect, useState } from 'preact/hooks';
import { type ApiError, apiError } from './api.js';

/** Runs `step` again and again while the page can be seen. `start` makes it anew whenever `inputs` change. */
export function usePolling(
  everyMs: number,
  start: (wanted: () => boolean) => () => Promise<void>,
  inputs: unknown[],
): ApiError | undefined {
  const [error, setError] = useState<ApiError>();
  useEffect(() => {
    let wanted = true;
    let timer: number;
    const step = start(() => wanted);
    const run = async (): Promise<void> => {
      const failure = document.hidden ? undefined : await step().then(() => undefined, apiError);
      if (!wanted) return;
      setError(failure);
      timer = window.setTimeout(run, everyMs);
    };
    void run();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, inputs);
  return error;
}

export interface Task<T> {
  busy?: boolean;
  value?: T;
  error?: ApiError;
  run(work: () => Promise<T>): Promise<void>;
  clear(): void;
}

/** A request that the user starts, and what came of it. */
export function useTask<T>(): Task<T> {
  const [state, setState] = useState<Omit<Task<T>, 'run' | 'clear'>>({});
  return {
    ...state,
    clear: () => setState({}),
    async run(work) {
      setState({ busy: true });
      try {
        setState({ value: await work() });
      } catch (thrown) {
        setState({ error: apiError(thrown) });
      }
    },
  };
}

export function submitted(handle: (form: FormData) => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    handle(new FormData(event.currentTarget as HTMLFormElement));
  };
}
