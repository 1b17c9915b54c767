import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** A table of the user's own, which reads a JSON file, and a service that adds a van's plate after `ms`. */
export const TABLE_FILES = {
  'rows.ts': `import { readFile } from 'node:fs/promises';
import { defineTable, param } from 'contraflow';
export default defineTable({
  settings: { path: param.required(param.text()) },
  paths: { path: 'any' },
  open: ({ path }) => ({ read: async () => JSON.parse(await readFile(path, 'utf8')) }),
});`,
  'named.ts': `import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({
  pipeline: (fixes$, { tables }) => fixes$.pipe(map((fix) => ({ n: fix.n, plate: tables.vans.get(fix.vehicle)?.plate ?? null }))),
});`,
  'late.ts': `import { existsSync } from 'node:fs';
import { defineService, mapAsync } from 'contraflow';
export default defineService({
  trial: false,
  pipeline: (fixes$, { tables }) =>
    fixes$.pipe(
      mapAsync(async (fix) => {
        await new Promise((go) => setTimeout(go, 1));
        if (fix.down && existsSync(fix.down)) throw new Error('down');
        return { n: fix.n, plate: tables.vans.get(fix.vehicle)?.plate ?? null };
      }, { concurrency: 8, retry: { delay: 20 } }),
    ),
});`,
};

export const tableWorkflow = (table = {}) => ({
  sources: { in: { type: 'http' } },
  tables: { vans: { type: './rows.ts', path: 'vans.json', every: '20ms', ...table } },
  services: {
    named: { from: ['in'], module: './named.ts', tables: ['vans'] },
    late: { from: ['in'], module: './late.ts', tables: ['vans'] },
  },
  sinks: {
    out: { from: ['named'], type: 'file', path: 'out.ndjson' },
    slow: { from: ['late'], type: 'file', path: 'slow.ndjson' },
  },
});

export function setRows(folder: string, rows: unknown, name = 'vans.json') {
  writeFileSync(join(folder, 'draft'), JSON.stringify(rows));
  renameSync(join(folder, 'draft'), join(folder, name));
}
