import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startApi } from '../../src/api/server.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

test("rescales do not push a deploy out of the dashboard's history", async () => {
  const folder = scratch({ 'workflow.yaml': 'sources: { in: { type: http } }' });
  const directory = await openDataDirectory(join(folder, 'data'));
  const actions = ['deploy', ...Array(300).fill('rescale')];
  const entries = actions.map((action, at) => ({ at: at + 1, action, outcome: 'applied', summary: [action] }));
  await (await directory.workflow('workflow', () => {})).plans.put('history', entries);
  await directory.close();

  const tokens = { full: 'the-full-token', read: 'the-read-token', ingest: 'the-ingest-token' };
  const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
  onTestFinished(() => api.close());
  api.serve((await start(folder)).runtime);
  const headers = { authorization: `Bearer ${tokens.read}` };
  const { history } = await (await fetch(`${api.url}/api/v1/dashboard/overview`, { headers })).json();
  expect(history.map(({ action }) => action)).toEqual(['deploy', ...Array(200).fill('rescale'), 'start']);
});
