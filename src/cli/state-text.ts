/** A key's state, as `contraflow state` prints it. */

import { printable } from '../base/redaction.js';
import type { InnerState, KeyView, OperatorState } from '../runtime/public/key-state.js';
import { timersText } from '../runtime/time/node-time.js';
import { timeText } from './output.js';

const indented = (line: string): string => line.replace(/^/gm, '  ');

export function stateLines({ states, completed, expires }: KeyView): string[] {
  return [
    ...(completed ? ['The subscription has completed, so later records are skipped.'] : []),
    ...linesOf(states),
    ...(expires === undefined ? [] : [`The key is forgotten at ${timeText(expires)}, unless a record comes first.`]),
  ];
}

function linesOf(states: KeyView['states']): string[] {
  return Object.entries(states).flatMap(([name, state]) => [
    `${printable(name)}:${state.value === undefined ? '' : ` ${JSON.stringify(state.value, null, 2)}`}`,
    ...detailsOf(state).map(indented),
  ]);
}

function detailsOf({ timers, expires, parts = {}, inner = [], more }: OperatorState): string[] {
  return [
    ...Object.entries(parts).map(([name, value]) => `${printable(name)}: ${JSON.stringify(value)}`),
    ...(timers.length > 0 ? [`timers at ${timersText(timers, timeText)}`] : []),
    ...(expires === undefined ? [] : [`expires at ${timeText(expires)}`]),
    ...inner.flatMap((each) => [headingOf(each), ...linesOf(each.states).map(indented)]),
    ...(more ? [`and ${more.toLocaleString('en')} more`] : []),
  ];
}

function headingOf({ value, group, error }: InnerState): string {
  if (group !== undefined) return `for the group ${JSON.stringify(group)}`;
  if (error !== undefined) return `for the error ${JSON.stringify(error)}`;
  return value === undefined ? 'in an inner subscription' : `for ${JSON.stringify(value)}`;
}
