import type { RefObject } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type uPlot from 'uplot';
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

/** A request that the user starts, and what came of it. The answer to one that was cleared or replaced is dropped. */
export function useTask<T>(): Task<T> {
  const [state, setState] = useState<Omit<Task<T>, 'run' | 'clear'>>({});
  const latest = useRef(0);
  return {
    ...state,
    clear() {
      latest.current++;
      setState({});
    },
    async run(work) {
      const own = ++latest.current;
      setState({ busy: true });
      const settle = (outcome: typeof state): void => void (own === latest.current && setState(outcome));
      try {
        settle({ value: await work() });
      } catch (thrown) {
        settle({ error: apiError(thrown) });
      }
    },
  };
}

/** One of the options: the node that was last chosen, in the graph or with the setter. */
export function useChosen(options: string[], selected: string | undefined): [string, (name: string) => void] {
  const [chosen, choose] = useState(selected);
  useEffect(() => {
    if (selected !== undefined && options.includes(selected)) choose(selected);
  }, [selected]);
  return [chosen !== undefined && options.includes(chosen) ? chosen : options[0], choose];
}

/** A plot that stays as wide as the element which gets `holder`. `create` makes it anew whenever `inputs` change. */
export function usePlot(
  create: (target: HTMLElement) => uPlot,
  inputs: unknown[],
): [holder: RefObject<HTMLDivElement | null>, plot: uPlot | undefined] {
  const holder = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  useEffect(() => {
    const target = holder.current as HTMLElement;
    const made = create(target);
    const resizing = new ResizeObserver(() => made.setSize({ width: target.clientWidth, height: made.height }));
    resizing.observe(target);
    setPlot(made);
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, inputs);
  return [holder, plot];
}

export function submitted(handle: (form: FormData) => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    handle(new FormData(event.currentTarget as HTMLFormElement));
  };
}
