/** Reads an error's stacks. Every command loads this file, so it leaves the reading of source maps to its callers. */
import { formatPlace, type Place } from '../../base/errors.js';

const MAX_CAUSES = 5;

export const SCRIPT_PREFIX = 'contraflow-service-';

/** From a line and column of a bundle's code to its source. All four count from 1. */
export type Tracer = (line: number, column: number) => Place | undefined;

/** A replaced version stays here, since its timers and sockets may outlive it. */
const scripts = new Map<string, Tracer>();

/** For a bundle that runs on the main thread, where no service's guard catches its errors. */
export function noteScript(name: string, trace: Tracer): void {
  scripts.set(name, trace);
}

/** The stack of an error, and then those of its causes. */
export function stacksOf(error: unknown, depth = 0): string[] {
  if (typeof error !== 'object' || error === null || depth > MAX_CAUSES) return [];
  const { stack, cause } = error as Error;
  return [...(typeof stack === 'string' ? [stack] : []), ...stacksOf(cause, depth + 1)];
}

/** Gives the frames of the noted scripts the user's own files and lines. */
export function withSourcePlaces(stack: string): string {
  const frames = new RegExp(`(${SCRIPT_PREFIX}\\w+):(\\d+):(\\d+)`, 'g');
  return stack.replace(frames, (frame, name: string, line: string, column: string) => {
    const place = scripts.get(name)?.(Number(line), Number(column));
    return place ? formatPlace(place) : frame;
  });
}
