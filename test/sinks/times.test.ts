import { expect, it } from 'vitest';
import { cellOf } from '../../src/formats/cells.js';
import { newColumns } from '../../src/sinks/database/columns.js';

const MS = 1_700_000_000_000;

it.each([
  ['time', MS, true],
  ['lastSeen', MS, true],
  ['GPSTime', MS, true],
  ['position.updated', MS, true],
  ['ts', MS / 1000, true],
  ['created_at', MS / 1000, true],
  ['engineTime', MS / 1000, false],
  ['odometerStart', MS / 1000, false],
  ['odometer', MS, false],
  ['lat', MS, false],
  ['time', 12, false],
])('files and tables agree on whether %s of %d is a time', (field, value, isTime) => {
  expect(cellOf(field, value)).toEqual(isTime ? new Date(MS) : value);
  expect(newColumns([{ [field]: value }], [])).toMatchObject([{ kind: isTime ? 'time' : 'number' }]);
});
