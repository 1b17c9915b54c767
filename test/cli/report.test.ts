import { expect, it } from 'vitest';
import { barChart, htmlTable, lineChart, page, ticksTo } from '../../src/cli/html-report.js';
import { progressBar } from '../../src/cli/output.js';

it('escapes text wherever it stands', () => {
  const name = '"><b>&';
  const line = lineChart({ title: name, xLabel: name, series: [{ name, points: [] }], limit: { name, value: 1 } });
  const text = page(name, [line, barChart(name, [{ name, value: 0 }]), htmlTable([name], [[name]])]);
  expect(text).toContain('&#34;&#62;&#60;b&#62;&#38;');
  expect(text).not.toMatch(/<b>|NaN/);
});

it('picks round ticks that reach the highest value', () => {
  expect([0, 7, 130].map(ticksTo)).toEqual([
    [0, 1],
    [0, 2, 4, 6, 8],
    [0, 50, 100, 150],
  ]);
});

it('thins a long series and keeps its spike', () => {
  const points = Array.from({ length: 200_000 }, (_, at): [number, number] => [at, at === 77_777 ? 10 : 0]);
  const { text } = lineChart({ title: '', xLabel: '', series: [{ name: '', points }] });
  const heights = /points="([^"]*)"/.exec(text)?.[1].match(/(?<=,)[\d.]+/g) ?? [];
  expect(heights.length).toBeLessThan(1100);
  expect(new Set(heights).size).toBe(2);
});

it('draws progress on a terminal only, within its width', () => {
  const written = (isTTY: boolean) => {
    const writes: string[] = [];
    const bar = progressBar({ isTTY, columns: 40, write: (text) => writes.push(text) });
    bar.show(0.5, 'a label that is too long');
    bar.clear();
    return writes;
  };
  expect(written(true)).toEqual(['\r[############------------]  50% a labe…\x1b[K', '\r\x1b[K']);
  expect(written(false)).toEqual([]);
});
