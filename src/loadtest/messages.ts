/**
 * What a load test sends, and when. All its messages have one length: each is a copy of a template, with its own
 * digits written in.
 */

import { sharePrefixOf, toMqttFilter } from '../workflow/topics.js';

export interface Fleet {
  run: string;
  vehicles: number;
  timeField?: string;
}

/** `due` is the intended send time, in milliseconds since 1970. */
type Digits = { width: number; value(serial: number, due: number): number };
type Part = string | Buffer | Digits;

const SERIAL_WIDTH = 10;
const DUE_WIDTH = 16;
export const MOST_MESSAGES = 1_000_000_000;

/** Wall time that never steps back. */
export const now = (): number => performance.timeOrigin + performance.now();

export class Template {
  readonly bytes: Buffer;
  private readonly slots: (Digits & { at: number })[] = [];

  constructor(parts: Part[]) {
    let at = 0;
    const pieces = parts.map((part) => {
      const isFixed = typeof part === 'string' || Buffer.isBuffer(part);
      if (!isFixed) this.slots.push({ ...part, at });
      const piece = isFixed ? Buffer.from(part) : Buffer.alloc(part.width);
      at += piece.length;
      return piece;
    });
    this.bytes = Buffer.concat(pieces);
  }

  /** Fills in the copy that starts at `offset`. */
  stamp(copies: Buffer, offset: number, serial: number, due: number): void {
    for (const { at, width, value } of this.slots) {
      let rest = Math.floor(value(serial, due));
      for (let place = offset + at + width - 1; place >= offset + at; place--) {
        const higher = Math.floor(rest / 10);
        copies[place] = 48 + (rest - higher * 10);
        rest = higher;
      }
    }
  }
}

const vehicleName = ({ vehicles }: Fleet): Part[] => ['loadtest-', { width: 7, value: (serial) => serial % vehicles }];

/** Each vehicle drives north at 10 m/s, or 0.09 millionths of a degree a millisecond. The digits wrap after 2.6 hours. */
export function payloadParts(fleet: Fleet): Part[] {
  const { run, vehicles, timeField = 'time' } = fleet;
  const start = now();
  const steps = timeField.split('.');
  return [
    '{"vehicle":"',
    ...vehicleName(fleet),
    `",${steps.map((step) => `${JSON.stringify(step)}:`).join('{')}`,
    { width: 13, value: (_serial, due) => due },
    `${'}'.repeat(steps.length - 1)},"lat":60.`,
    { width: 6, value: (_serial, due) => 150_000 + Math.max(0, due - start) * 0.09 },
    ',"lon":24.',
    { width: 6, value: (serial) => 800_000 + (((serial % vehicles) * 7919) % 200_000) },
    `,"speed":10,"heading":0,"loadtest":"${run}:`,
    { width: SERIAL_WIDTH, value: (serial) => serial },
    ':',
    { width: DUE_WIDTH, value: (_serial, due) => due * 1000 },
    '"}',
  ];
}

/** The vehicle's name goes in `{vehicle}`, or else in the last wildcard. */
function topicParts(pattern: string, fleet: Fleet): Part[] {
  const levels = pattern.slice(sharePrefixOf(pattern).length).split('/');
  const open = levels.map((level) => /^[+#]$/.test(toMqttFilter(level)));
  const named = levels.includes('{vehicle}') ? levels.indexOf('{vehicle}') : open.lastIndexOf(true);
  return levels.flatMap((level, index) => [
    index > 0 ? '/' : '',
    ...(index === named ? vehicleName(fleet) : [open[index] ? 'loadtest' : level]),
  ]);
}

/** A whole PUBLISH of MQTT 3.1.1 at QoS 1, but for the packet id at `idAt`. */
export function publishTemplate(pattern: string, fleet: Fleet): { template: Template; idAt: number } {
  const [topic, payload] = [topicParts(pattern, fleet), payloadParts(fleet)];
  const [topicLength, payloadLength] = [topic, payload].map((parts) => new Template(parts).bytes.length);
  const head = [0x32];
  for (let rest = topicLength + payloadLength + 4; rest > 0; rest >>= 7)
    head.push((rest & 127) | (rest > 127 ? 128 : 0));
  head.push(topicLength >> 8, topicLength & 255);
  const template = new Template([Buffer.from(head), ...topic, Buffer.alloc(2), ...payload]);
  return { template, idAt: head.length + topicLength };
}

/** Finds this run's mark in a result of any format and shape, without decoding it. */
export function markReader(run: string, found: (serial: number, due: number) => void): (result: Buffer) => void {
  const prefix = Buffer.from(`${run}:`);
  return (result) => {
    const at = result.indexOf(prefix);
    if (at < 0) return;
    const serial = readDigits(result, at + prefix.length, SERIAL_WIDTH);
    const due = readDigits(result, at + prefix.length + SERIAL_WIDTH + 1, DUE_WIDTH);
    if (!Number.isNaN(serial + due)) found(serial, due / 1000);
  };
}

function readDigits(bytes: Buffer, from: number, width: number): number {
  let value = 0;
  for (let at = from; at < from + width; at++) {
    const digit = bytes[at] - 48;
    if (!(digit >= 0 && digit <= 9)) return Number.NaN;
    value = value * 10 + digit;
  }
  return value;
}

export type Shape = 'constant' | 'step' | 'ramp' | 'spike';

export interface Load {
  shape: Shape;
  /** Messages a second at the peak. */
  rate: number;
  /** Where a step, a ramp or a spike starts. */
  baseRate: number;
  durationMs: number;
  vehicles: number;
  /** For HTTP. `flatOut` sends as fast as answers come, whatever the rate. */
  connections: number;
  flatOut: boolean;
}

interface Schedule {
  total: number;
  /** In milliseconds from the start. */
  dueAt(serial: number): number;
}

/** Each shape is a row of equally long stretches, and each stretch has a first and a last rate. */
function stretches({ shape, rate, baseRate }: Load): [number, number][] {
  if (shape === 'ramp') return [[baseRate, rate]];
  const heights = { constant: [1], step: [0, 0.25, 0.5, 0.75, 1], spike: [0, 0, 1, 0, 0] }[shape];
  return heights.map((height) => baseRate + height * (rate - baseRate)).map((level) => [level, level]);
}

/** The schedule is fixed beforehand, so a slow runtime cannot slow the load. */
export function scheduleOf(load: Load): Schedule {
  const rates = stretches(load);
  const seconds = load.durationMs / 1000 / rates.length;
  let sum = 0;
  const parts = rates.map(([first, last], index) => {
    const before = sum;
    sum += ((first + last) / 2) * seconds;
    return { before, start: index * seconds, first, slope: (last - first) / seconds };
  });
  return {
    total: Math.max(1, Math.round(sum)),
    dueAt(serial) {
      let index = parts.length - 1;
      while (parts[index].before > serial) index--;
      const { before, start, first, slope } = parts[index];
      const count = serial - before;
      // Solves count = first * t + slope * t² / 2, in the form that also holds for a slope of 0.
      const into = count === 0 ? 0 : (2 * count) / (first + Math.sqrt(first * first + 2 * slope * count));
      return (start + into) * 1000;
    },
  };
}
