/** What a metric is, and how it is written in Prometheus's text format. */

import { printableLines } from './printable.js';

export type Labels = Record<string, string>;

export interface Buckets {
  bounds: number[];
  /** One more than `bounds`, and not cumulative. */
  counts: number[];
  sum: number;
}

export type Metric = { name: string; help: string } & (
  | { type: 'counter' | 'gauge'; points: [Labels, number][] }
  | { type: 'histogram'; points: [Labels, Buckets][] }
);

export function prometheusText(metrics: Metric[]): string {
  const lines = metrics.flatMap(({ name, help, type, points }) => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${type}`,
    ...points.flatMap(([labels, value]) =>
      typeof value === 'number' ? line(name, labels, value) : histogramLines(name, labels, value),
    ),
  ]);
  return `${lines.join('\n')}\n`;
}

function histogramLines(name: string, labels: Labels, { bounds, counts, sum }: Buckets): string[] {
  let total = 0;
  const buckets = counts.map((count, at) => {
    total += count;
    return line(`${name}_bucket`, { ...labels, le: String(bounds[at] ?? '+Inf') }, total);
  });
  return [...buckets, line(`${name}_sum`, labels, sum), line(`${name}_count`, labels, total)];
}

function line(name: string, labels: Labels, value: number): string {
  const text = labelText(labels);
  return `${name}${text && `{${text}}`} ${value}`;
}

function labelText(labels: Labels): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}="${printableLines(value).replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`)
    .join(',');
}
