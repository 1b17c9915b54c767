import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { latLngToCell } from 'h3-js';
import type { Page } from 'playwright-core';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { cli, spawnCli, startRun } from '../support/cli.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { launch, open } from './browser.js';

const browser = await launch();
afterAll(() => browser.close());

const MARKUP = '<img src=x class=injected>';
const counter = (version: number) => `
  import { defineService, keyedScan } from 'contraflow';
  export default defineService({
    version: '${version}',
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(keyedScan('total', (total, fix) => {
      if (fix.broken && ${version} === 1) throw new Error('cannot count ' + fix.vehicle);
      return { vehicle: fix.vehicle, n: total.n + 1 };
    }, () => ({ n: 0 }))),
  });`;
const workflow = (name: string) => `
name: ${name}
sources: { vans: { type: http } }
services: { counter: { from: [vans], module: ./v1.ts } }
sinks: { out: { from: [counter], type: file, path: ./${name}.ndjson } }`;

async function fleet(names = ['fleet'], env = {}) {
  const files = Object.fromEntries(names.map((name) => [`${name}.yaml`, workflow(name)]));
  const cwd = scratch({ ...files, 'v1.ts': counter(1), 'v2.ts': counter(2) });
  const run = await startRun(Object.keys(files), { cwd, env, args: ['--workers', '1'] });
  const link = async (...flags: string[]) => (await cli(['dashboard', ...flags], { cwd })).stdout.trim();
  const services = async () => (await run.status()).workflows[0].services;
  /** Taps see only what passes while they listen, so this sends until the page shows the text. */
  const feedUntil = (page: Page, records: object[], text: string) =>
    until(async () => {
      await run.ingest('fleet', 'vans', records);
      await page.waitForTimeout(200);
      return (await page.getByText(text).count()) > 0;
    }, text);
  return { cwd, run, link, services, feedUntil };
}

const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).press('Enter');
const tab = (page: Page, name: string) => page.getByRole('tab', { name }).press('Enter');
const see = (page: Page, text: string | RegExp) => page.getByText(text).filter({ visible: true }).first().waitFor();

it('shows device text as text on the map, in taps, state and dead letters', async () => {
  const { cwd, run, link, feedUntil } = await fleet();
  const page = await open(browser, await link());
  await see(page, 'No positions yet');
  expect(page.url()).toBe(`${run.url}/`);
  expect(run.output.stderr).not.toContain(run.token);

  const fix = { vehicle: MARKUP, lat: 60.17, lon: 24.94 };
  await feedUntil(page, [fix], '1 vehicle');
  await page.getByRole('application').hover();
  await page.locator('.leaflet-tooltip', { hasText: MARKUP }).first().waitFor();
  await page.getByLabel('Find a vehicle').fill(MARKUP);
  await page.keyboard.press('Enter');
  await see(page, `${MARKUP} · 60.1700, 24.9400`);
  await tab(page, 'Tap');
  await press(page, 'Start');
  await feedUntil(page, [{ ...fix, alert: MARKUP, cell: latLngToCell(60.17, 24.94, 9), level: 'jammed' }], '1 jammed');
  await see(page, `${MARKUP} ${MARKUP}`);
  await see(page, `"vehicle":"${MARKUP}"`);
  expect(await page.locator('.injected').count()).toBe(0);

  await run.ingest('fleet', 'vans', [{ vehicle: 'van' }, { vehicle: 'van' }, { vehicle: MARKUP, broken: true }]);
  await tab(page, 'Dead letters');
  await see(page, `cannot count ${MARKUP}`);
  expect(await page.locator('.injected').count()).toBe(0);
  expect((await run.cli(['deploy', 'counter', join(cwd, 'v2.ts')])).code).toBe(0);
  await press(page, 'Retry all');
  await see(page, 'Retried 1');
  await see(page, 'No dead letters');

  await page.getByRole('tab', { name: 'Dead letters' }).press('ArrowLeft');
  await page.getByLabel('Key', { exact: true }).fill('van');
  await press(page, 'Look up');
  await see(page, '"n": 2');
});

it('previews each change, and applies it from the keyboard', async () => {
  const { cwd, run, link, services, feedUntil } = await fleet();
  const page = await open(browser, await link());
  const dialog = page.getByRole('dialog');
  const revision = async () => (await run.status()).workflows[0].revision;
  const previewAndApply = async () => {
    const before = await revision();
    await press(page, 'Preview');
    await see(page, 'nothing has changed yet');
    expect(await revision()).toBe(before);
    await press(page, 'Apply');
    await see(page, `Live as revision ${before + 1}`);
    await press(page, 'Done');
    await dialog.waitFor({ state: 'detached' });
  };

  await page.getByRole('button', { name: /^counter v1/ }).press('Enter');
  await press(page, 'Deploy');
  writeFileSync(join(cwd, 'bad.ts'), 'const = 1');
  await dialog.getByLabel('Code').fill(join(cwd, 'bad.ts'));
  await press(page, 'Preview');
  await see(page, /bad\.ts:1:7/);
  await dialog.getByLabel('Code').fill(join(cwd, 'v2.ts'));
  await press(page, 'Preview');
  await see(page, 'nothing has changed yet');
  writeFileSync(join(cwd, 'v2.ts'), counter(3));
  await press(page, 'Apply');
  await see(page, 'not the change that was previewed');
  expect(await services()).toMatchObject([{ version: '1' }]);
  writeFileSync(join(cwd, 'v2.ts'), counter(2));
  await previewAndApply();
  await page.getByRole('button', { name: /^counter v2/ }).waitFor();
  await page
    .getByRole('region', { name: 'Replicas' })
    .getByRole('button', { name: /^deploy at/ })
    .focus();
  await page.getByRole('tooltip').getByText('version 1 → 2').waitFor();

  await press(page, 'Roll back');
  await previewAndApply();
  await press(page, 'Scale');
  await dialog.getByLabel('Replicas').fill('2');
  await previewAndApply();
  expect(await services()).toMatchObject([{ version: '1', replicas: 2 }]);

  await tab(page, 'Shadow');
  await page.getByLabel('Seconds', { exact: true }).fill('2');
  await page.getByLabel('Code').fill(join(cwd, 'v2.ts'));
  await press(page, 'Run shadow');
  await feedUntil(page, [{ vehicle: 'van' }], 'Shadow of counter');
  await see(page, 'Output differed for 0');
  writeFileSync(join(cwd, 'v3.ts'), counter(3));
  expect((await run.cli(['deploy', 'counter', join(cwd, 'v3.ts'), '--shadow', '1ms'])).code).toBe(0);
  await press(page, 'Promote');
  await previewAndApply();

  await press(page, 'Insert a service');
  await dialog.getByLabel('Name').fill('again');
  await dialog.getByLabel('Code').fill(join(cwd, 'v1.ts'));
  await previewAndApply();
  expect(await services()).toMatchObject([{ version: '2' }, { name: 'again', from: ['counter'] }]);
  await page.getByRole('button', { name: /^again v1/ }).press('Enter');
  await tab(page, 'Details');
  await press(page, 'Remove');
  await press(page, 'Preview');
  await see(page, 'nothing has changed yet');
  await run.cli(['scale', 'counter', '1']);
  await press(page, 'Apply');
  await dialog
    .getByRole('alert')
    .getByText(/revision/)
    .waitFor();
  await previewAndApply();
  expect(await services()).toHaveLength(1);

  await page.getByRole('button', { name: /^counter v2/ }).press('Enter');
  await press(page, 'Remove');
  await press(page, 'Preview');
  await see(page, 'nothing has changed yet');
  expect(await dialog.getByRole('status').innerText()).toMatch(/sink out/);
  expect(await dialog.getByRole('status').innerText()).not.toMatch(/vans/);
});

it('signs a reader in, shows tiles and each workflow, and says when the runtime is gone', async () => {
  const tiles: string[] = [];
  const server = createServer(({ url }, response) => response.end(void tiles.push(String(url))));
  const port = await freePort();
  server.listen(port, '127.0.0.1');
  onTestFinished(() => void server.close().closeAllConnections());
  const { run, link } = await fleet(['fleet', 'depot'], {
    CONTRAFLOW_TILE_URL: `http://127.0.0.1:${port}/{z}/{x}/{y}.png`,
    CONTRAFLOW_TILE_ATTRIBUTION: MARKUP,
  });
  expect((await fetch(run.url)).headers.get('content-security-policy')).toContain("default-src 'none'");
  for (const route of ['settings', 'overview', 'map']) {
    expect((await fetch(`${run.url}/api/v1/dashboard/${route}`)).status).toBe(401);
  }
  expect((await fetch(`${run.url}/dashboard/cli.js`)).status).toBe(404);

  const page = await open(browser, `${run.url}/#token=wrong`);
  await see(page, 'does not know that token');
  await page.getByLabel('Token').fill((await link('--read-only')).split('=')[1]);
  await page.keyboard.press('Enter');
  await page.getByRole('button', { name: /^counter v1/ }).click();
  await see(page, 'read-only');
  await see(page, 'Keys');
  expect(await page.getByText(/^(Deploy|Insert a service|Shadow|Remove)$/).count()).toBe(0);
  expect(await until(() => tiles[0])).toMatch(/^\/\d+\/\d+\/\d+\.png$/);
  expect(await page.locator('.leaflet-control-attribution').textContent()).toBe(MARKUP);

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

  await press(page, 'depot');
  await press(page, 'Dark theme');
  await page.reload();
  await until(async () => (await page.title()) === 'depot · Contraflow');
  expect(await page.locator('html').getAttribute('data-theme')).toBe('dark');
  await page.setViewportSize({ width: 380, height: 800 });
  await until(() => page.evaluate('document.documentElement.scrollWidth <= 380'));
  await run.kill();
  await see(page, 'The runtime does not answer');
  await see(page, 'disconnected');
});

it("opens the demo's link", async () => {
  const demo = spawnCli(['demo', '--vehicles', '50', '--port', '0', '--broker-port', `${await freePort()}`]);
  const [, link] = await demo.waitFor(() => /Dashboard: (\S+)\n/.exec(demo.output.stdout));
  const page = await open(browser, link);
  await see(page, /^[1-9]\d* vehicles$/);
  await page
    .locator('.edge', { hasText: /^[1-9][\d.]*\/s$/ })
    .first()
    .waitFor();
  await demo.stop();
});

it('draws a table, tells its rows, and offers it as no input', async () => {
  const flow = `sources: { fixes: { type: http } }
tables: { fences: { type: file, path: fences.json } }
services: { visits: { from: fixes, use: geofence, tables: fences } }`;
  const cwd = scratch({ 'fleet.yaml': flow, 'fences.json': '[{"id":"yard","lat":60,"lon":25,"radius":90}]' });
  await startRun(['fleet.yaml'], { cwd, args: ['--workers', '1'] });
  const page = await open(browser, (await cli(['dashboard'], { cwd })).stdout.trim());
  await press(page, 'fences file table');
  await tab(page, 'Details');
  await see(page, 'Rows');
  expect(await page.locator('.edge path[d]').count()).toBe(2);
  await press(page, 'Insert a service');
  await page.getByRole('checkbox', { name: 'fixes' }).waitFor();
  expect(await page.getByRole('checkbox', { name: 'fences' }).count()).toBe(0);
});

it('inserts and deploys the text of a query', async () => {
  const { link, services } = await fleet();
  const page = await open(browser, await link());
  const dialog = page.getByRole('dialog');
  const submit = async (sql: string) => {
    await dialog.getByLabel('Or a query').fill(sql);
    for (const name of ['Preview', 'Apply', 'Done']) await dialog.getByRole('button', { name }).click();
    return (await services())[1];
  };
  await page.getByRole('button', { name: 'Insert a service' }).click();
  await dialog.getByLabel('Name', { exact: true }).fill('fast');
  expect(await submit('SELECT vehicle\nFROM vans')).toMatchObject({ name: 'fast', from: ['vans'] });
  await page.getByRole('button', { name: /^fast v/ }).press('Enter');
  await page.getByRole('tab', { name: 'Details' }).click();
  await page.getByRole('button', { name: 'Deploy', exact: true }).click();
  expect(await submit('SELECT n FROM counter')).toMatchObject({ from: ['counter'] });
});
