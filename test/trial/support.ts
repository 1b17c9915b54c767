import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';

export const COUNT = "keyedScan('total', (total, fix) => ({ n: total.n + 1, vehicle: fix.vehicle }), () => ({ n: 0 }))";

/** The lines on which `service` writes each part. */
export const LINE = { key: 5, before: 7, state: 8, after: 9, extra: 11 };

export const service = ({
  version = 2,
  key = '(fix) => fix.vehicle',
  before = 'rx.identity',
  state = COUNT,
  after = 'rx.identity',
  extra = '',
} = {}) => `import { dedupe, defineService, keyedProcess, keyedScan, mapAsync } from 'contraflow';
import * as rx from 'rxjs';
export default defineService({
  version: ${version},
  key: ${key},
  pipeline: (fixes$) => fixes$.pipe(
    ${before},
    ${state},
    ${after},
  ),
  ${extra}
});
`;

export const fixes = (count: number, from = 0) =>
  Array.from({ length: count }, (_, at) => ({ vehicle: `v${(from + at) % 5}`, route: 'r', i: from + at }));

export async function running(first = service({ version: 1 }), yaml = oneService()) {
  const folder = scratch({ 'workflow.yaml': yaml, 'count.ts': first });
  const started = await start(folder);
  const file = join(folder, 'next.ts');
  const code = (text: string) => {
    writeFileSync(file, text);
    return { file };
  };
  const feed = async (records: unknown[]) => {
    await started.send(records);
    await started.settled();
  };
  const deploy = (text: string, options = {}) => started.workflow.deploy('count', code(text), options);
  return { ...started, folder, file, code, feed, deploy };
}
