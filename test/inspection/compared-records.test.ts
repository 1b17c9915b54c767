import { expect, it } from 'vitest';
import { fieldsOf, paired } from '../../dashboard/changes/compared.js';
import { stateLines } from '../../src/cli/state-text.js';

const noon = new Date().setHours(12, 0, 0, 0);
const record = (id, time, value) => ({ id, time: noon + time, value });

it('pairs an old and a new record only where that is evident', () => {
  const olds = [
    record('a', 0, { vehicle: 'van' }),
    record('b', 5, { vehicle: 'bus', start: 1 }),
    record('c', 9, { vehicle: 'cab' }),
  ];
  const news = [
    record('A', 0, { vehicle: 'van' }),
    record('B', 7, { vehicle: 'bus', start: 1 }),
    record('C', 9, { vehicle: 'cab' }),
    record('D', 9, { vehicle: 'cab' }),
    record('E', 0, { vehicle: 'van', type: 'other' }),
  ];
  expect(paired(olds, news).map((row) => `${row.old?.id ?? ''}${row.new?.id ?? ''}`)).toEqual([
    'aA',
    'bB',
    'C',
    'D',
    'E',
    'c',
  ]);
});

it('shows times as times, and the fields that differ', () => {
  const old = record('a', 0, { imei: 356938035643809, start: noon, end: noon + 100, peak: { kmh: 90 }, gone: 1 });
  const now = record('b', 0, { imei: 356938035643809, start: noon, end: noon + 200, peak: { kmh: '90' } });
  expect(fieldsOf({ old, new: now })).toEqual([
    { name: 'imei', text: '356938035643809' },
    { name: 'start', text: '12:00:00' },
    { name: 'end', text: '12:00:00.200', was: '12:00:00.100' },
    { name: 'peak.kmh', text: '"90"', was: '90' },
    { name: 'gone', text: 'none', was: '1' },
  ]);
});

it('gives no date to a timer at the end of time', () => {
  expect(stateLines({ states: { held: { timers: [0, 8.64e15] } } })).toEqual([
    'held:',
    '  timers at 1970-01-01T00:00:00Z, the end of the input',
  ]);
});
