import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';

export const COUNT = "keyedScan('total', (total, fix) => ({ n: total.n + 1, vehicle: fix.vehicle }), () => ({ n: 0 }))";

/** The lines on which `service` writes each part. */
export const LINE = { top: 2, key: 5, before: 7, state: 8, after: 9, extra: 11 };

export const service = ({
  version = 2,
  key = '(fix) => fix.vehicle',
  before = 'rx.identity',
  state = COUNT,
  after = 'rx.identity',
  extra = '',
  top = '',
} = {}) => `import { dedupe, defineService, keyedProcess, keyedScan, mapAsync } from 'contraflow';
import * as rx from 'rxjs'; ${top}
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

export async function running(first = service({ version: 1 }), yaml = oneService(), files = {}) {
  const folder = scratch({ 'workflow.yaml': yaml, 'count.ts': first, ...files });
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

/** Runs shadows while records keep arriving. On a busy machine, one may end before it has had any, and is run again. */
export function shadowing({ workflow, code, feed }: Awaited<ReturnType<typeof running>>, sent: number) {
  const shadow = {
    sent,
    async of(text: string, durationMs = 500) {
      let over = false;
      const report = workflow.shadow('count', code(text), { durationMs });
      const end = () => {
        over = true;
      };
      report.then(end, end);
      for (; !over; shadow.sent += 5) await Promise.all([feed(fixes(5, shadow.sent)), sleep(30)]);
      return (await report).records > 0 ? report : shadow.of(text, durationMs * 2);
    },
  };
  return shadow;
}
