/** The tests share one page and one runtime, in which each has a workflow. The last but one ends that runtime. */
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { latLngToCell } from 'h3-js';
import type { Page } from 'playwright-core';
import { afterAll, expect, it } from 'vitest';
import { cli, spawnCli } from '../support/cli.js';
import { freePort, until } from '../support/scratch.js';
import { launch, sharedPage, sharedRun } from './browser.js';

const MARKUP = '<img src=x class=injected>';
const SECRET = 'hunter2-of-the-depot';
const service = (version: number, rest: string) => `
  import { defineService, keyedScan, mapAsync } from 'contraflow';
  export default defineService({ version: '${version}', ${rest} });`;
const counter = (version: number) =>
  service(
    version,
    `key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(keyedScan('total', (total, fix) => {
      if (fix.broken && ${version} === 1) throw new Error('cannot count ' + fix.vehicle);
      return { vehicle: fix.vehicle, n: total.n + 1 };
    }, () => ({ n: 0 }))),`,
  );
// With no history, a preview starts no replay.
const counting = (name: string, params = '') => `
storage: { history: 0 }
services: { counter: { from: [vans], module: ./v1.ts, params: { ${params} } } }
sinks: { out: { from: [counter], type: file, path: ./${name}.ndjson } }`;

const tiles: string[] = [];
const server = createServer(({ url }, response) => response.end(void tiles.push(String(url))));
const [tilePort, closedPort] = [await freePort(), await freePort()];
server.listen(tilePort, '127.0.0.1');

const workflows = {
  fleet: counting('fleet', `limit: 5, password: ${SECRET}`),
  changes: counting('changes'),
  rules: `
tables: { fences: { type: file, path: fences.json } }
services:
  fast: { sql: SELECT vehicle FROM vans WHERE speed > 30 }
  visits: { from: vans, use: geofence, tables: fences }
sinks: { alerts: { from: visits, type: file, path: ./alerts.ndjson } }`,
  ailing: `
services: { hangs: { from: vans, module: ./hangs.ts }, idle: { from: vans, module: ./v1.ts } }
sinks: { dead: { from: vans, type: http, url: "http://127.0.0.1:${closedPort}/" } }`,
};
const files = Object.entries(workflows).map(([name, rest]) => [
  `${name}.yaml`,
  `name: ${name}\nsources: { vans: { type: http } }${rest}`,
]);
const browser = launch();
const [open, run] = await Promise.all([
  browser.then(sharedPage),
  sharedRun(
    {
      ...Object.fromEntries(files),
      'v1.ts': counter(1),
      'v2.ts': counter(2),
      'hangs.ts': service(
        1,
        'key: (fix) => fix.vehicle, pipeline: (fixes$) => fixes$.pipe(mapAsync(() => new Promise(() => {})))',
      ),
      'fences.json': '[{"id":"yard","lat":60,"lon":25,"radius":90}]',
    },
    { CONTRAFLOW_TILE_URL: `http://127.0.0.1:${tilePort}/{z}/{x}/{y}.png`, CONTRAFLOW_TILE_ATTRIBUTION: MARKUP },
  ),
]);
afterAll(async () => {
  server.close().closeAllConnections();
  await (await browser).close();
});

const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).press('Enter');
const tab = (page: Page, name: string) => page.getByRole('tab', { name }).press('Enter');
const see = (page: Page, text: string | RegExp) => page.getByText(text).filter({ visible: true }).first().waitFor();
const node = (page: Page, name: string) => page.locator('.node', { has: page.getByText(name, { exact: true }) });
const ingest = (workflow: string, records: unknown[]) => run.request(`/ingest/${workflow}/vans`, records);

async function visit(workflow: keyof typeof workflows, token = run.token) {
  const page = await open(`${run.url}/?workflow=${workflow}&page=workflow#token=${token}`);
  const api = (path: string, body?: object) => run.request(`/api/v1/${path}?workflow=${workflow}`, body);
  const status = async () => (await api('status')).workflows[0];
  /** Taps see only what passes while they listen, so this sends until the page shows the text. */
  const feedUntil = (records: object[], text: string) =>
    until(async () => {
      await ingest(workflow, records);
      await page.waitForTimeout(100);
      return (await page.getByText(text).count()) > 0;
    }, text);
  const preview = async () => {
    await press(page, 'Preview');
    await see(page, 'nothing has changed yet');
  };
  const dialog = page.getByRole('dialog');
  const previewAndApply = async (check?) => {
    const { revision } = await status();
    await preview();
    await check?.();
    expect(await status()).toMatchObject({ revision });
    await press(page, 'Apply');
    await see(page, `Live as revision ${revision + 1}`);
    await press(page, 'Done');
    await dialog.waitFor({ state: 'detached' });
  };
  return { page, dialog, api, status, feedUntil, preview, previewAndApply };
}

// So that its faults have had their few seconds by the time that they are looked at.
await ingest('ailing', Array(400).fill({ vehicle: 'van' }));

it('shows device text as text on the map', async () => {
  const { page, feedUntil } = await visit('fleet');
  await page.getByRole('link', { name: 'Fleet' }).click();
  await see(page, 'No positions yet');
  const fix = { vehicle: MARKUP, lat: 60.17, lon: 24.94 };
  await feedUntil([fix], '1 vehicle');
  await page.getByRole('application').hover();
  await page.locator('.leaflet-tooltip', { hasText: MARKUP }).first().waitFor();
  await page.getByLabel('Find a vehicle').fill(MARKUP);
  await page.keyboard.press('Enter');
  await page.locator('.leaflet-popup', { hasText: MARKUP }).getByText('60.1700°N 24.9400°E').waitFor();
  await press(page, 'Show all');
  await feedUntil([{ ...fix, cell: latLngToCell(60.17, 24.94, 9), level: 'jammed' }], '1 jammed');
  expect(await page.locator('.injected').count()).toBe(0);
  expect(await until(() => tiles[0])).toMatch(/^\/\d+\/\d+\/\d+\.png$/);
  expect(await page.locator('.leaflet-control-attribution').textContent()).toBe(MARKUP);
});

it('shows taps, state and dead letters as text and under their own node, and clears the letters', async () => {
  const { page, api, feedUntil } = await visit('fleet');
  const panel = page.getByRole('tabpanel');
  const broken = { vehicle: MARKUP, broken: true };
  await ingest('fleet', [{ vehicle: 'van' }, { vehicle: 'van' }, broken, broken]);
  await tab(page, 'Tap');
  expect(page.url()).not.toContain(run.token);
  expect(run.log()).not.toContain(run.token);
  await page.getByLabel('Where').fill('vehicle = bus-1');
  await press(page, 'Start');
  await feedUntil([{ vehicle: 'bus-10' }, { vehicle: 'bus-1', note: MARKUP }], `"note":"${MARKUP}"`);
  expect(await panel.innerText()).not.toContain('bus-10');
  expect(await page.locator('.injected').count()).toBe(0);
  await node(page, 'counter').click();
  await see(page, 'No records');
  expect(await panel.getByLabel('Node').inputValue()).toBe('counter');

  await tab(page, 'Dead letters');
  await see(page, `cannot count ${MARKUP}`);
  expect(await page.locator('.injected').count()).toBe(0);
  await node(page, 'counter').getByLabel('has dead letters').waitFor();
  await panel.locator('summary').last().click();
  await press(page, 'Discard #1');
  await see(page, 'Discarded 1. 1 dead letter');
  await api('services/counter/deploy', { file: join(run.cwd, 'v2.ts'), trial: false });
  await press(page, 'Retry all');
  await see(page, 'Retried 1');
  await page.getByRole('tab', { name: 'Dead letters', exact: true }).waitFor();
  expect(await page.getByLabel('has dead letters').count()).toBe(0);

  await ingest('fleet', [{}, {}]);
  await press(page, 'Discard all');
  await see(page, 'This discards 2 dead letters for good');
  await ingest('fleet', [{ late: true }]);
  await page.getByRole('tab', { name: /Dead letters\s*3/ }).waitFor();
  await press(page, 'Discard');
  await see(page, 'Discarded 2. 1 dead letter');
  expect((await api('dead-letters')).letters).toMatchObject([{ record: { late: true } }]);
  await press(page, 'Discard all');
  await press(page, 'Discard');
  await see(page, 'No dead letters');
  expect(await api('dead-letters')).toMatchObject({ total: 0 });

  await page.getByRole('tab', { name: 'Dead letters' }).press('ArrowLeft');
  await page.getByLabel('Key', { exact: true }).fill('van');
  await press(page, 'Look up');
  await see(page, '"n": 2');
});

it('previews each change, and applies it from the keyboard', async () => {
  const { page, dialog, api, status, feedUntil, preview, previewAndApply } = await visit('changes');
  const { cwd } = run;
  const services = async () => (await status()).services;
  // It takes 5 s to be found hanging, and goes on behind the other tabs meanwhile.
  await tab(page, 'Shadow');
  await page.getByLabel('Code').fill(join(cwd, 'hangs.ts'));
  await page.getByLabel('Seconds', { exact: true }).fill('600');
  await press(page, 'Run shadow');
  await tab(page, 'Details');

  await page.getByRole('button', { name: /^counter v1/ }).press('Enter');
  await press(page, 'Edit');
  writeFileSync(join(cwd, 'next.ts'), 'const = 1');
  await dialog.getByLabel('Code').fill(join(cwd, 'next.ts'));
  await press(page, 'Preview');
  await see(page, /next\.ts:1:7/);
  await ingest('changes', [{ vehicle: 'van' }]);
  writeFileSync(join(cwd, 'next.ts'), counter(2));
  await preview();
  writeFileSync(join(cwd, 'next.ts'), counter(3));
  await press(page, 'Apply');
  await see(page, 'not the change that was previewed');
  expect(await services()).toMatchObject([{ version: '1' }]);
  await previewAndApply();
  await page.getByRole('button', { name: /^counter v3.*×1 auto/ }).waitFor();
  await page
    .getByRole('region', { name: 'Replicas' })
    .getByRole('button', { name: /^deploy at/ })
    .focus();
  await page.getByRole('tooltip').getByText('version 1 → 3').waitFor();

  await press(page, 'Scale');
  await dialog.getByLabel('Replicas').fill('2');
  await previewAndApply();
  expect(await services()).toMatchObject([{ replicas: 2 }]);

  await tab(page, 'Shadow');
  await feedUntil([{ vehicle: 'van' }], 'The shadow ended early');
  await see(page, 'waited 5 s for a call that did not finish');
  expect(await page.getByRole('button', { name: 'Promote' }).count()).toBe(0);
  await press(page, 'New shadow');
  await page.getByLabel('Seconds', { exact: true }).fill('1');
  await page.getByLabel('Code').fill(join(cwd, 'v2.ts'));
  await press(page, 'Run shadow');
  const other = api('services/counter/shadow', { file: join(cwd, 'v1.ts'), durationMs: 1 });
  await feedUntil([{ vehicle: 'van' }], 'Output differed for 0');
  await other;
  await press(page, 'Promote');
  await previewAndApply();
  await page.getByRole('button', { name: /^counter v2.*×2 fixed/ }).waitFor();

  await press(page, 'Insert a service');
  await dialog.getByLabel('Name').fill('again');
  await dialog.getByLabel('Code').fill(join(cwd, 'v1.ts'));
  await previewAndApply();
  expect(await services()).toMatchObject([{ version: '2' }, { name: 'again', from: ['counter'] }]);
  await tab(page, 'Details');
  await press(page, 'Remove');
  await press(page, 'Preview');
  await see(page, 'Choose “Remove all that is downstream too”');
  await press(page, 'Cancel');
  await page.getByRole('button', { name: /^again v1/ }).press('Enter');
  await press(page, 'Remove');
  await preview();
  await api('services/counter/scale', { replicas: 1 });
  await press(page, 'Apply');
  await dialog
    .getByRole('alert')
    .getByText(/revision/)
    .waitFor();
  await previewAndApply();
  expect(await services()).toHaveLength(1);

  await page.getByRole('button', { name: /^counter v2/ }).press('Enter');
  await press(page, 'Remove');
  await preview();
  expect(await dialog.getByRole('status').innerText()).toMatch(/sink out/);
  expect(await dialog.getByRole('status').innerText()).not.toMatch(/vans/);
});

it('edits a query on a phone, shows what would have differed, and rolls it back', async () => {
  const speeds = [10, 22, 25, 28, 35, 40];
  await ingest(
    'rules',
    speeds.map((speed) => ({ vehicle: `bus-${speed}`, speed, lat: 60, lon: 25, time: Date.now() })),
  );
  const { page, dialog, api, preview, previewAndApply } = await visit('rules');
  await page.setViewportSize({ width: 380, height: 800 });
  await node(page, 'fast').click();
  await see(page, 'WHERE speed > 30');
  await press(page, 'Edit');
  const query = dialog.getByLabel('Query in SQL');
  expect(await query.inputValue()).toBe('SELECT vehicle FROM vans WHERE speed > 30');
  await query.fill('SELECT vehicle, time AS at FROM vans WHERE speed > 30');
  await preview();
  await dialog.getByRole('region', { name: 'Changed' }).waitFor();
  expect(await dialog.locator('mark').allInnerTexts()).toEqual(
    Array(2).fill(expect.stringMatching(/^none → .*\d:\d\d$/)),
  );
  await query.fill('SELECT vehicle FROM vans WHERE speed > 20 AND speed < 38');
  await preview();
  await see(page, /History reaches back only .* 4 records in place of 2/);
  const vehiclesIn = async (name: string) => (await dialog.getByRole('region', { name }).innerText()).match(/bus-\d+/g);
  expect(await vehiclesIn('Only with the change')).toEqual(['bus-28', 'bus-25', 'bus-22']);
  expect(await vehiclesIn('Only without it')).toEqual(['bus-40']);
  expect(await dialog.evaluate((it) => it.scrollWidth - it.clientWidth)).toBe(0);
  await press(page, 'Apply');
  await see(page, 'Live as revision 2');
  expect((await api('services/fast/code')).sql).toContain('speed < 38');
  await dialog.getByRole('button', { name: 'Roll back' }).click();
  await previewAndApply(() =>
    dialog.getByRole('region', { name: 'What it restores' }).getByText('speed > 30').waitFor(),
  );
  expect(await node(page, 'fast').innerText()).toMatch(/\s#[\da-f]{6}\s/);
  expect((await api('services/fast/code')).sql).toContain('speed > 30');

  await node(page, 'fences').click();
  await see(page, 'Rows');
  expect(await page.locator('.edge path[d]').count()).toBe(4);
  await press(page, 'Insert a service');
  await page.getByRole('checkbox', { name: 'vans' }).waitFor();
  expect(await page.getByRole('checkbox', { name: 'fences' }).count()).toBe(0);
  await press(page, 'Cancel');

  await node(page, 'fast').click();
  await press(page, 'Add a query');
  expect(await query.inputValue()).toBe('SELECT *\nFROM "fast"');
  await dialog.getByLabel('Name').fill('seen');
  await query.fill(
    'SELECT vehicle, count(*) OVER (PARTITION BY vehicle ORDER BY time) AS n FROM vans WHERE speed > 30',
  );
  const choices = (name: RegExp) => dialog.getByRole('group', { name });
  await choices(/^Goes before/)
    .getByLabel('visits')
    .waitFor();
  expect(
    await choices(/^Goes before/)
      .locator('label')
      .allInnerTexts(),
  ).toEqual(['fast', 'visits']);
  expect(
    await choices(/^Also feeds/)
      .locator('label')
      .allInnerTexts(),
  ).toEqual(['visits', 'alerts']);
  await choices(/^Also feeds/)
    .getByLabel('alerts')
    .check();
  await preview();
  await see(page, 'sink alerts: reads visits → visits, seen');
  await see(page, 'it would have given 2 records');
  await press(page, 'Build it from history');
  await press(page, 'Apply');
  await press(page, 'Done');
  await tab(page, 'State');
  await node(page, 'seen').click();
  await page.getByLabel('Key', { exact: true }).fill('bus-40');
  await press(page, 'Look up');
  await see(page, 'What seen holds for bus-40');
  await node(page, 'visits').click();
  await see(page, 'Look up a key');
});

it('edits a param beside a secret, and says what became of a change whose answer was lost', async () => {
  const { page, dialog, api, preview } = await visit('fleet');
  await node(page, 'counter').click();
  await see(page, "keyedScan('total'");
  await press(page, 'Edit');
  expect(await dialog.getByLabel('password').inputValue()).toBe('***');
  expect(await page.content()).not.toContain(SECRET);
  await dialog.getByLabel('limit').fill('7,5');
  await press(page, 'Preview');
  await see(page, 'The param limit cannot be read');
  await dialog.getByLabel('limit').fill('7.5');
  await dialog.getByLabel('Skip the trial').check();

  const sent: unknown[] = [];
  await page.route('**/deploy?*', async (route) => {
    const { dryRun, params } = route.request().postDataJSON();
    if (dryRun) return route.continue();
    // The first is lost on its way there, and the second on its way back.
    if (sent.push(params) > 1) await route.fetch();
    await route.abort('connectionreset');
  });
  await preview();
  await see(page, 'This workflow keeps no history');
  await press(page, 'Apply');
  await see(page, 'The connection was lost, and the change was not made');
  expect((await api('services/counter/code')).params.limit).toBe(5);
  await preview();
  await press(page, 'Apply');
  await see(page, 'The connection was lost, but the change was made');
  expect((await api('services/counter/code')).params.limit).toBe(7.5);
  expect(sent).toEqual([{ limit: 7.5 }, { limit: 7.5 }]);
  await dialog.getByRole('button', { name: 'Roll back' }).click();
  await preview();
  await see(page, 'in place of 7.5');
  expect(await dialog.locator('.values').innerText()).toMatch(/limit\s+5 in place of 7.5\s+password\s+\*{3}/);
  expect(await page.content()).not.toContain(SECRET);
});

it('shows each fault in the header, the switcher and the graph', async () => {
  const { page } = await visit('ailing');
  await page.getByRole('banner').getByRole('status').getByText('hangs is stuck, and 1 more').waitFor();
  const faults = page.getByRole('region', { name: 'Faults' });
  expect(await faults.innerText()).toMatch(
    /hangs is stuck: it has waited .* for a call\s+dead cannot deliver: .*ECONNREFUSED/,
  );
  expect(await node(page, 'dead').innerText()).toMatch(/400 waiting\s+cannot deliver/);
  expect(await node(page, 'dead').getAttribute('title')).toContain('ECONNREFUSED');
  expect(await node(page, 'hangs').innerText()).toMatch(/100%\s+stuck/);
  expect(await node(page, 'idle').innerText()).toMatch(/\s0 waiting/);
  await see(page, 'Bottleneck: hangs is stuck');

  await press(page, 'fleet');
  await page.getByRole('banner').getByRole('status').getByText('running').waitFor();
  await page.getByRole('button', { name: 'ailing · hangs is stuck' }).waitFor();
  await see(page, 'In ailing, dead cannot deliver');
});

it('signs a reader in, shows it no code, and says why the runtime has gone', async () => {
  const { url, cwd, readToken } = run;
  const printed = cli(['dashboard', '--read-only'], { cwd });
  expect((await fetch(url)).headers.get('content-security-policy')).toContain("default-src 'none'");
  for (const route of ['settings', 'overview', 'map']) {
    expect((await fetch(`${url}/api/v1/dashboard/${route}`)).status).toBe(401);
  }
  expect((await fetch(`${url}/dashboard/cli.js`)).status).toBe(404);
  const headers = { authorization: `Bearer ${readToken}` };
  expect((await fetch(`${url}/api/v1/services/counter/code?workflow=fleet`, { headers })).status).toBe(403);

  const { page } = await visit('changes', 'wrong');
  await see(page, 'does not know that token');
  expect((await printed).stdout.trim()).toBe(`${url}/#token=${readToken}`);
  await page.getByLabel('Token').fill(readToken);
  await page.keyboard.press('Enter');
  await node(page, 'counter').click();
  await see(page, 'read-only');
  await see(page, 'Keys');
  await see(page, 'shown only to the full token');
  expect(await page.getByText(/^(Edit|Add a query|Insert a service|Shadow|Remove)$/).count()).toBe(0);

  // A cluster's status differs only by these fields.
  await page.route('**/overview?*', async (route) => {
    const json = await (await route.fetch()).json();
    json.status.nodes = [
      { name: 'edge-1', site: 'depot', slots: 4, workers: 2, tasks: ['a'], leads: true, problems: [] },
    ];
    await route.fulfill({ json });
  });
  await tab(page, 'Machines');
  await page.getByRole('row', { name: 'edge-1 depot 4 2 1 leads' }).waitFor();
  await page.unrouteAll({ behavior: 'wait' });

  await press(page, 'fleet');
  await press(page, 'Dark theme');
  await page.reload();
  await until(async () => (await page.title()) === 'fleet · Contraflow');
  expect(await page.locator('html').getAttribute('data-theme')).toBe('dark');
  await page.setViewportSize({ width: 380, height: 800 });
  await until(() => page.evaluate('document.documentElement.scrollWidth <= 380'));

  // A folder in the place of a file that the workflow must write.
  const outboxes = join(cwd, '.contraflow/workflows/fleet/outboxes');
  const cursor = join(outboxes, String(readdirSync(outboxes).find((name) => name.startsWith('out-'))), 'cursor.json');
  rmSync(cursor, { force: true });
  mkdirSync(cursor);
  await ingest('fleet', [{ vehicle: 'van' }]);
  await see(page, /fleet has failed: .*cursor\.json/);
  await page.getByRole('banner').getByRole('status').getByText('failed').waitFor();
  run.kill();
  await see(page, 'The runtime does not answer');
  expect(await page.getByRole('banner').getByRole('status').innerText()).toBe('failed');
});

it("opens the demo's link, and says when it has gone", async () => {
  const demo = spawnCli(['demo', '--vehicles', '50', '--port', '0', '--broker-port', `${await freePort()}`]);
  const [, link] = await demo.waitFor(() => /Dashboard: (\S+)\n/.exec(demo.output.stdout));
  const page = await open(link);
  await see(page, /^[1-9]\d* vehicles$/);
  await page.getByRole('link', { name: 'Workflow' }).click();
  await page
    .locator('.edge', { hasText: /^[1-9][\d.]*\/s$/ })
    .first()
    .waitFor();
  await Promise.all([demo.stop(), see(page, 'disconnected')]);
});
