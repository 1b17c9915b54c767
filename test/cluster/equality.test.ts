import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { buildTown, checkOutput } from '../../loadtest/support/town.js';
import { cli, readRecords } from '../support/cli.js';
import { burstCapture, countingFiles, expectBurstCounts } from '../support/fleet-burst.js';
import { startMosquitto } from '../support/mosquitto.js';
import { noRealData } from '../support/real-data.js';
import { balanced, clusterProject, statusOf } from './support/cluster.js';

async function threeNodes(project: ReturnType<typeof clusterProject>) {
  const [first] = await Promise.all(['a', 'b', 'c'].map((name) => project.start(name)));
  await balanced(first, 3);
  return first;
}

test.skipIf(noRealData)("three nodes count Helsinki's vehicles as one machine does, in the same order", async () => {
  const broker = await startMosquitto();
  onTestFinished(() => broker.stop());
  const files = countingFiles({ type: 'mqtt', url: broker.url, topic: '/hfp/#' }, 4);
  const project = clusterProject(JSON.parse(files['workflow.yaml']), files);
  const node = await threeNodes(project);
  await cli(['publish', burstCapture, '--url', broker.url, '--fast']);
  await node.waitFor(async () => (await statusOf(node)).sinks[0].out >= 5000);
  expectBurstCounts(readRecords(join(project.folder, 'out.ndjson')));
});

test("three nodes give the traffic workflow's windows, plans and risks byte for byte as one machine does", async () => {
  const town = buildTown(150, 120);
  const alone = await cli(['run', 'workflow.json', '--workers', '1'], { cwd: town.folder });
  expect(alone.code, alone.stderr).toBe(0);
  await checkOutput(town);

  // The files are named only once all three nodes have tasks.
  const workflow = JSON.parse(readFileSync(join(town.folder, 'workflow.json'), 'utf8'));
  const waiting = Object.fromEntries(
    Object.keys(workflow.sources).map((name) => [name, { type: 'http', time: 'time' }]),
  );
  for (const name in workflow.sources) workflow.sources[name].path = join(town.folder, workflow.sources[name].path);
  const project = clusterProject({ ...workflow, sources: waiting }, { 'files.json': JSON.stringify(workflow) });
  const node = await threeNodes(project);
  const applied = await node.cli(['apply', 'files.json']);
  expect(applied.code, applied.stderr).toBe(0);
  const { sinks } = await node.waitFor(async () => {
    const status = await statusOf(node);
    const read = status.sources.every(({ activity }) => activity === 'ended') && status.sources[0].in === town.fixes;
    const lines = (name: string) => readRecords(join(town.folder, `${name}.out`)).length;
    return read && status.sinks.every(({ name, out }) => out >= lines(name)) ? status : undefined;
  });
  for (const { name } of sinks) {
    const [ours, theirs] = [project.folder, town.folder].map((folder) =>
      readFileSync(join(folder, `${name}.out`), 'utf8'),
    );
    expect(ours.split('\n'), name).toEqual(theirs.split('\n'));
  }
});
