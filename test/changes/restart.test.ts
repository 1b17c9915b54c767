import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, it, onTestFinished } from 'vitest';
import { readLines } from '../support/runtime.js';
import { counter, oneService } from '../support/services.js';
import { project } from './support.js';

const broken = counter(2, '', "map(() => { throw new Error('broken'); })");
const secondSink = '  copy: { from: [count], type: file, path: copy.ndjson }\n';

async function running(text = oneService(), files = {}) {
  const run = await project(text, files);
  /** Sends a record, and gives what came out as `count version`. */
  const count = async () => {
    await run.send([{ vehicle: 'a' }]);
    await run.settled();
    const { n, version } = readLines(run.folder).at(-1);
    return `${n} v${version}`;
  };
  return Object.assign(run, { count });
}

it('keeps a refused version out of a restart, and takes the other edits and the mended version', async () => {
  const run = await running();
  await run.count();
  run.save('count.ts', broken);
  await expect(run.workflow.deploy('count', run.code('count.ts'))).rejects.toThrow('broken');
  await run.restart(() => run.save('workflow.yaml', oneService() + secondSink));
  expect(await run.count()).toBe('2 v1');
  expect(readLines(run.folder, 'copy.ndjson')).toHaveLength(1);
  await run.restart(() => run.save('count.ts', counter(3)));
  expect(await run.count()).toBe('3 v3');
});

it('knows a refused version by its code, whatever comments were added since', async () => {
  const run = await running();
  await run.count();
  run.save('count.ts', broken);
  await expect(run.workflow.deploy('count', run.code('count.ts'))).rejects.toThrow('broken');
  await run.restart(() => run.save('count.ts', `// To be mended.\n${broken}`));
  expect(await run.count()).toBe('2 v1');
});

it('keeps a key that was edited between two runs from leaving its state behind', async () => {
  const run = await running();
  await run.count();
  const rekeyed = counter(2).replace(/key: .*/, 'key: (fix) => `bus-${fix.vehicle}`,');
  await run.restart(() => run.save('count.ts', rekeyed));
  expect(await run.count()).toBe('2 v1');
  await run.workflow.deploy('count', run.code('count.ts'), { resetState: true });
  await run.restart();
  expect(await run.count()).toBe('1 v2');
});

it('keeps all of a refused file out of a restart, and takes all of it once it is mended', async () => {
  const run = await running();
  await run.count();
  run.save('count.ts', broken);
  await expect(run.apply(oneService() + secondSink)).rejects.toThrow('broken');
  await run.restart();
  expect(await run.count()).toBe('2 v1');
  expect(run.workflow.status().sinks).toHaveLength(1);
  await run.restart(() => run.save('count.ts', counter(3)));
  expect(await run.count()).toBe('3 v3');
  expect(readLines(run.folder, 'copy.ndjson')).toHaveLength(1);
});

it('keeps a version that was rolled back out of a restart, until a command brings it back', async () => {
  const run = await running(undefined, { 'v2.ts': counter(2) });
  await run.workflow.deploy('count', run.code('v2.ts'));
  run.save('workflow.yaml', oneService().replace('count.ts', 'v2.ts'));
  await run.workflow.rollback('count');
  await run.restart();
  expect(await run.count()).toBe('1 v1');
  await run.workflow.apply({ file: run.file });
  await run.restart();
  expect(await run.count()).toBe('2 v2');
});

const sums = `import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(keyedProcess('sum', {
    onRecord(_fix, context) {
      context.state = (context.state ?? 0) + 1;
      context.setTimer(4e12);
    },
    onTimer: (context) => context.emit({ sum: context.state }),
  })),
});`;
const withSums = `
sources: { in: { type: http } }
services:
  count: { from: in, module: count.ts }
  sums: { from: in, module: sums.ts }
sinks:
  out: { from: count, type: file, path: out.ndjson }
  summed: { from: sums, type: file, path: sums.ndjson }`;

it('loses no state and fires no window when a change is put back, nor brings it back at a restart', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  const run = await running(withSums, { 'sums.ts': sums });
  await run.count();
  const url = 'mqtts://127.0.0.1:1';
  run.save('empty.pem', '');
  const sources = [
    `{ type: mqtt, topic: a, url: "${url}", tls: { cert: empty.pem, key: empty.pem } }`,
    `{ type: mqtt, topic: a }\nbroker: { port: ${(server.address() as AddressInfo).port} }`,
  ];
  for (const source of sources) {
    const refused = run.apply(oneService(source), { resetState: ['count'] });
    await expect(refused).rejects.toThrow('previous plan is running again');
  }
  expect(await run.count()).toBe('2 v1');
  await run.restart();
  expect(await run.count()).toBe('3 v1');
  expect(readLines(run.folder, 'sums.ndjson')).toEqual([]);
  expect((await run.workflow.state('sums', 'a')).states.sum.value).toBe(3);
});

it('fires the open windows of a service that was removed from the file while the runtime was stopped', async () => {
  const run = await running(withSums, { 'sums.ts': sums });
  await run.count();
  await run.restart(() => run.save('workflow.yaml', oneService()));
  expect(await run.count()).toBe('2 v1');
  await run.restart();
  expect(readLines(run.folder, 'sums.ndjson')).toEqual([{ sum: 1 }]);
});
