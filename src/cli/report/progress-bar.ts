import { shortened } from '../output.js';

export interface ProgressBar {
  /** `done` is from 0 to 1. */
  show(done: number, label: string): void;
  clear(): void;
}

type Terminal = Pick<NodeJS.WriteStream, 'isTTY' | 'columns'> & { write(text: string): unknown };

const CELLS = 24;

/** One line that redraws itself. It writes nothing to a pipe or a file. */
export function progressBar(stream: Terminal = process.stderr): ProgressBar {
  let shown = '';
  const draw = (line: string): void => {
    if (stream.isTTY && line !== shown) stream.write(`\r${line}\x1b[K`);
    shown = line;
  };
  return {
    show(done, label) {
      const part = Math.min(1, Math.max(0, done));
      const bar = '#'.repeat(Math.floor(part * CELLS)).padEnd(CELLS, '-');
      draw(shortened(`[${bar}] ${String(Math.floor(part * 100)).padStart(3)}% ${label}`, (stream.columns || 80) - 1));
    },
    clear: () => draw(''),
  };
}
