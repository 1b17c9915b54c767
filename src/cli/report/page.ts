/** A report in one file: no script, and nothing fetched. */
import { figure } from './figure.js';
import { html, Markup } from './markup.js';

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

export const PAGE_START = '<!doctype html><!-- A Contraflow report -->';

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
export function htmlTable(header: string[], rows: (string | number)[][]): Markup {
  const kind = (column: number): string => (rows.some((row) => typeof row[column] === 'number') ? 'number' : 'text');
  const kinds = header.map((_title, column) => kind(column));
  const titles = header.map((title, column) => html`<th class="${kinds[column]}">${title}</th>`);
  const cell = (value: string | number, column: number): Markup =>
    html`<td class="${kinds[column]}">${typeof value === 'number' ? figure(value) : value}</td>`;
  return html`<div class="table"><table><tr>${titles}</tr>${rows.map((row) => html`<tr>${row.map(cell)}</tr>`)}</table></div>`;
}
