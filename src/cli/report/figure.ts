import { grouped } from '../output.js';

/** Three significant digits, or all the whole ones. */
export function figure(value: number): string {
  return Math.abs(value) >= 100 ? grouped(value) : String(Number(value.toPrecision(3)));
}
