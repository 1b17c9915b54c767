import { expect, test } from 'vitest';
import { Ledger } from './support/ledger.js';

const output = (serial: number, count: number, sum: number) => ({ serial, vehicle: 'a0', count, sum, version: 1 });
const RIGHT = [output(0, 1, 0), output(20, 2, 20), output(40, 3, 60)];

function ledgerOf(delivered = RIGHT) {
  const ledger = new Ledger();
  for (let serial = 0; serial <= 40; serial++) ledger.next('a');
  for (const { serial } of RIGHT) ledger.acknowledged.add(serial);
  for (const sink of ['mqtt', 'http'] as const) {
    for (const record of delivered) ledger.receive(sink, `id${record.serial}`, record);
  }
  return ledger;
}

test('the ledger passes a repeated delivery, and notices each broken promise', () => {
  expect(ledgerOf([...RIGHT, ...RIGHT]).audit(RIGHT)).toEqual([]);
  expect(ledgerOf(RIGHT.slice(0, 2)).audit(RIGHT.slice(0, 2))).toEqual(['acknowledged but lost: 40']);
  expect(ledgerOf(RIGHT.slice(1)).audit(RIGHT).join()).toContain('mqtt has undefined');
  expect(
    ledgerOf()
      .audit([...RIGHT, RIGHT[2]])
      .join(),
  ).toContain('in the file twice');
  const countedTwice = [...RIGHT.slice(0, 2), output(40, 4, 80)];
  expect(ledgerOf(countedTwice).audit(countedTwice).join()).toContain('wrong state');
  const renamed = ledgerOf();
  renamed.receive('http', 'another', RIGHT[0]);
  expect(renamed.audit(RIGHT).join()).toContain('came again as');
});
