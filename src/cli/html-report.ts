/** The reports that --html writes: one file with tables and SVG charts, which runs no script and fetches nothing. */

import { constants, createReadStream } from 'node:fs';
import { access, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { ContraflowError } from '../base/errors.js';
import { printable, redact } from '../base/redaction.js';
import { type Cell, figure, holdsNumbers } from './output.js';

/** All text that goes into it is escaped, unless it is markup already. */
export class Markup {
  constructor(readonly text: string) {}
}

type Content = Markup | string | number | Content[];

function rendered(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (Array.isArray(content)) return content.map(rendered).join('');
  return printable(redact(String(content))).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(parts: TemplateStringsArray, ...contents: Content[]): Markup {
  return new Markup(parts.reduce((all, part, index) => all + rendered(contents[index - 1]) + part));
}

const STYLE = new Markup(`
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --soft: #57606a; --rule: #dde1e6;
  --c0: #0969da; --c1: #d1600a; --c2: #1a7f37; --c3: #bf3989; --c4: #6e56cf; --c5: #7d6a00 }
@media (prefers-color-scheme: dark) { :root { --page: #14181d; --ink: #e6edf3; --soft: #9da7b1; --rule: #30363d;
  --c0: #58a6ff; --c1: #f0883e; --c2: #56d364; --c3: #f778ba; --c4: #b4a0ff; --c5: #e3c341 } }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif }
h2 { margin-top: 2em } p { color: var(--soft) } summary { cursor: pointer }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .7em; border-bottom: 1px solid var(--rule); text-align: left } .number { text-align: right }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1.5em; margin: 1.5em 0 }
figure { margin: 0 } figcaption { font-weight: 600 } text { fill: var(--soft); font-size: 12px }
polyline { fill: none; stroke: var(--c); stroke-width: 1.6; stroke-linejoin: round } polyline:hover { stroke-width: 3 }
rect { fill: var(--c) } .grid { stroke: var(--rule) } line.limit { stroke: var(--ink); stroke-dasharray: 5 4 }
.legend { display: flex; flex-wrap: wrap; gap: 0 1em; margin: 0; font-size: 13px }
.legend i { display: inline-block; width: 16px; margin-right: 5px; vertical-align: middle; border-top: 3px solid var(--c) }
.legend i.limit { border-top: 2px dashed var(--ink) }
${[0, 1, 2, 3, 4, 5].map((index) => `.c${index} { --c: var(--c${index}) }`).join(' ')}
`);

const PAGE_START = '<!doctype html><!-- A Contraflow report -->';

export function page(title: string, body: Markup[]): string {
  const head = [
    html`<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">`,
    html`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`,
    html`<title>${title}</title><style>${STYLE}</style>`,
  ];
  return `${PAGE_START}${html`<html lang="en"><head>${head}</head><body><h1>${title}</h1>${body}</body></html>`.text}\n`;
}

export function chartGrid(charts: Markup[]): Markup {
  return html`<div class="charts">${charts}</div>`;
}

/** A column that holds numbers is set to the right. */
export function htmlTable(header: string[], rows: Cell[][]): Markup {
  const kinds = header.map((_title, column) => (holdsNumbers(rows, column) ? 'number' : 'text'));
  const titles = header.map((title, column) => html`<th class="${kinds[column]}">${title}</th>`);
  const cell = (value: Cell, column: number): Markup =>
    html`<td class="${kinds[column]}">${typeof value === 'number' ? figure(value) : value}</td>`;
  return html`<div class="table"><table><tr>${titles}</tr>${rows.map((row) => html`<tr>${row.map(cell)}</tr>`)}</table></div>`;
}

export interface ReportFlags {
  html?: string;
  force?: boolean;
}

/** Checks the path before the work starts. Without --force, only an earlier report is replaced. */
export async function checkReportFile({ html: file, force }: ReportFlags): Promise<void> {
  if (file === undefined) return;
  const refusal = (message: string, hint?: string): ContraflowError =>
    new ContraflowError('BAD_REQUEST', { place: { file }, message, hint });
  const existing = await stat(file).catch(() => undefined);
  if (existing?.isDirectory()) throw refusal('is a folder', 'Name a file, such as report.html.');
  await access(existing ? file : dirname(file), constants.W_OK).catch(({ code }) => {
    throw refusal(code === 'ENOENT' ? 'its folder does not exist' : `cannot be written (${code})`);
  });
  if (!existing?.size || force) return;
  const start = await text(createReadStream(file, { end: PAGE_START.length - 1 }));
  if (start !== PAGE_START) throw refusal('exists, and is not a report', 'Add --force to replace it.');
}

export interface Series {
  name: string;
  points: [x: number, y: number][];
}

interface LineChart {
  title: string;
  xLabel: string;
  series: Series[];
  /** A level to compare with, such as an objective. */
  limit?: { name: string; value: number };
}

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [520, 230, 58, 504, 10, 190];
/** The page's style sheet has this many, for its light and its dark scheme. */
const COLOURS = 6;

/** Round numbers from 0 that reach `most`. */
export function ticksTo(most: number): number[] {
  if (!(most > 0)) return [0, 1];
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * ([1, 2, 5].find((times) => times * power * 6 >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => index * step);
}

/** About two points a pixel. Each stretch keeps its lowest and highest, so that no spike is lost. */
function thinned(points: Series['points']): Series['points'] {
  const stretch = Math.ceil(points.length / WIDTH);
  if (stretch <= 2) return points;
  return Array.from({ length: Math.ceil(points.length / stretch) }, (_, index) => {
    const byHeight = points.slice(index * stretch, (index + 1) * stretch).sort((a, b) => a[1] - b[1]);
    return [byHeight[0], byHeight[byHeight.length - 1]].sort((a, b) => a[0] - b[0]);
  }).flat();
}

export function lineChart({ title, xLabel, series, limit }: LineChart): Markup {
  const lines = series.map(({ points }) => thinned(points.filter((point) => point.every(Number.isFinite))));
  const most = (axis: number): number => lines.flat().reduce((high, point) => Math.max(high, point[axis]), 0);
  const xEnd = most(0) || 1;
  const yTicks = ticksTo(Math.max(most(1), limit?.value ?? 0));
  const x = (value: number): string => (LEFT + ((RIGHT - LEFT) * value) / xEnd).toFixed(1);
  const y = (value: number): string => (BOTTOM - ((BOTTOM - TOP) * value) / yTicks[yTicks.length - 1]).toFixed(1);
  const level = (value: number, kind: string): Markup =>
    html`<line class="${kind}" x1="${LEFT}" x2="${RIGHT}" y1="${y(value)}" y2="${y(value)}"/>`;
  const parts = [
    yTicks.map((tick) => [
      level(tick, 'grid'),
      html`<text x="${LEFT - 6}" y="${y(tick)}" dy="4" text-anchor="end">${figure(tick)}</text>`,
    ]),
    ticksTo(xEnd)
      .filter((tick) => tick <= xEnd)
      .map((tick) => html`<text x="${x(tick)}" y="${BOTTOM + 16}" text-anchor="middle">${figure(tick)}</text>`),
    html`<text x="${(LEFT + RIGHT) / 2}" y="${HEIGHT - 6}" text-anchor="middle">${xLabel}</text>`,
    limit ? level(limit.value, 'limit') : '',
    lines.map((points, index) => {
      const path = points.map((point) => `${x(point[0])},${y(point[1])}`).join(' ');
      return html`<polyline class="c${index % COLOURS}" points="${path}"><title>${series[index].name}</title></polyline>`;
    }),
  ];
  const legend = [
    series.map(({ name }, index) => html`<span><i class="c${index % COLOURS}"></i>${name}</span>`),
    limit ? html`<span><i class="limit"></i>${limit.name}</span>` : '',
  ];
  return framed(title, HEIGHT, parts, html`<p class="legend">${legend}</p>`);
}

export function barChart(title: string, bars: { name: string; value: number }[]): Markup {
  const [left, span, row] = [170, 280, 26];
  const most = Math.max(...bars.map(({ value }) => value), 0) || 1;
  const rows = bars.map(({ name, value }, index) => {
    const [top, width] = [index * row + 4, Math.round((span * value) / most)];
    // The end of a path says more than its start.
    const label = name.length > 22 ? `…${name.slice(-21)}` : name;
    return [
      html`<text x="${left - 8}" y="${top + 13}" text-anchor="end">${label}</text>`,
      html`<rect class="c${index % COLOURS}" x="${left}" y="${top}" width="${width}" height="18" rx="2"/>`,
      html`<text x="${left + width + 6}" y="${top + 13}">${figure(value)}</text>`,
    ];
  });
  return framed(title, bars.length * row + 4, rows);
}

function framed(title: string, height: number, body: Content, below: Content = ''): Markup {
  return html`<figure><figcaption>${title}</figcaption><svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${title}">${body}</svg>${below}</figure>`;
}
