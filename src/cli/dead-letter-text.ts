/** Dead letters for people. Their keys, errors and payloads hold whatever a device sent. */
import { formatPlace } from '../base/errors.js';
import type { StoredDeadLetter } from '../runtime/public/handles.js';
import { printable } from '../telemetry/printable.js';
import { counted, grouped, shortened, table, timeText } from './output.js';

const MOST_LEFT_SHOWN = 20;

export function listLines(letters: StoredDeadLetter[], total: number): string[] {
  if (total === 0) return ['No dead letters.'];
  // Numbers go in as text, without grouping, because they are typed back.
  const rows = letters.map(({ number, time, node, reason, key = '', error, retried }) => [
    String(number),
    timeText(time),
    node,
    retried ? `${reason} (retried)` : reason,
    shortened(key, 24),
    shortened(error, 80),
  ]);
  const shown = letters.length < total ? `The newest ${grouped(letters.length)} of ` : '';
  return [
    ...table(['NUMBER', 'TIME', 'NODE', 'REASON', 'KEY', 'ERROR'], rows),
    `${shown}${counted(total, 'dead letter')}. \`dead-letters show NUMBER\` prints one in full.`,
  ];
}

export function letterLines(letter: StoredDeadLetter): string[] {
  const { number, retried, node, version, reason, error, place, time, id, input, key, stage, message, record } = letter;
  const fields = {
    node: version === undefined ? node : `${node} v${version}`,
    reason,
    error,
    place: place && formatPlace(place),
    time: timeText(time),
    id,
    input,
    key,
    stage: stage && `${stage.side} '${stage.state}'`,
    topic: message?.topic || undefined,
    [message?.encoding === 'base64' ? 'base64' : 'payload']: message?.payload,
  };
  const line = (name: string, value: string): string => `  ${name.padEnd(8)} ${value}`;
  return [
    `Dead letter ${number}${retried ? ', retried' : ''}`,
    ...Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [line(name, printable(value))])),
    ...(record === undefined ? [] : [line('record', JSON.stringify(record, null, 2).replaceAll('\n', '\n  '))]),
  ];
}

export function retryLines(retried: number, left: { number: number; why: string }[]): string[] {
  return [
    `${counted(retried, 'dead letter')} sent again${left.length > 0 ? `, ${grouped(left.length)} not:` : '.'}`,
    ...left.slice(0, MOST_LEFT_SHOWN).map(({ number, why }) => printable(`  ${number}: ${why}`)),
    ...(left.length > MOST_LEFT_SHOWN ? ['  --json lists the rest.'] : []),
  ];
}
