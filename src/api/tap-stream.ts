import type { Writable } from 'node:stream';
import type { TappedRecord } from '../runtime/public/handles.js';
import { readableJson } from './readable-json.js';

/** One line of a tap's answer. */
export type TapLine = TappedRecord | { missed: number };

export interface TapFilter {
  /** Ends after this many records. */
  count?: number;
  /** Each is `field=value`, and all must hold. */
  where: string[];
}

/** What may wait for a slow client. Records beyond it are counted and left out. */
const MAX_WAITING_BYTES = 2 ** 20;

/** Writes the records that pass the filter as NDJSON. */
export class TapStream {
  private readonly tests: ((value: unknown) => boolean)[];
  private wanted: number;
  private missed = 0;

  constructor(
    private readonly output: Writable,
    { count = Number.POSITIVE_INFINITY, where }: TapFilter,
  ) {
    this.wanted = count;
    this.tests = where.map(fieldTest);
    output.on('drain', () => this.write([], 0));
  }

  write(records: TappedRecord[], missed: number): void {
    const { output } = this;
    if (output.writableEnded || output.destroyed) return;
    this.missed += missed;
    const matching = records.filter(({ value }) => this.tests.every((test) => test(value)));
    const room = MAX_WAITING_BYTES - output.writableLength;
    let text = '';
    if (this.missed > 0 && room > 0) {
      text = `${readableJson({ missed: this.missed })}\n`;
      this.missed = 0;
    }
    let sent = 0;
    while (sent < matching.length && sent < this.wanted && text.length < room) {
      text += `${readableJson(matching[sent++])}\n`;
    }
    this.wanted -= sent;
    this.missed += matching.length - sent;
    if (this.wanted === 0) output.end(text);
    else if (text) output.write(text);
  }
}

/** Compares as text, so that `vehicle=42` finds both the number and the string. A field may be a dotted path. */
function fieldTest(condition: string): (value: unknown) => boolean {
  const at = condition.indexOf('=');
  const [field, wanted] = [condition.slice(0, at), condition.slice(at + 1)];
  const path = field.split('.');
  const child = (value: unknown, key: string): unknown => (value as Record<string, unknown> | undefined)?.[key];
  return (value) => {
    const found = child(value, field) ?? path.reduce(child, value);
    return (found === null || typeof found !== 'object') && found !== undefined && String(found) === wanted;
  };
}
