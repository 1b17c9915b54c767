import type { Locator, Page } from 'playwright-core';
import { afterAll, expect, it } from 'vitest';
import { freePort, until } from '../support/scratch.js';
import { launch, open, sharedRun } from './browser.js';

const MARKUP = '<img src=x class=injected>';
const WORKFLOWS = {
  'fleet.yaml': `sources: { vans: { type: http, time: time, lateness: 0s }, doors: { type: http, time: time } }
services:
  trips: { from: vans, use: trips, params: { minStop: 1m } }
  speeding: { from: vans, use: speeding, params: { limitKmh: 80 } }
  panic: { sql: "SELECT vehicle, note AS message FROM vans WHERE alarm = 1" }
sinks:
  positions: { type: view, from: vans, key: vehicle, show: positions }
  journeys: { type: view, from: trips, key: vehicle, show: trips }
  alerts: { type: view, from: [speeding, panic, doors], key: vehicle, show: alerts }`,
  'plain.yaml': 'sources: { vans: { type: http } }',
  'wide.yaml': `sources: { vans: { type: http } }
sinks:
${[1, 2, 3, 4, 5, 6, 7].map((n) => `  view-${n}: { type: view, from: vans, key: vehicle }`).join('\n')}
  dead: { type: http, from: vans, url: "http://127.0.0.1:${await freePort()}/" }`,
};

const [browser, run] = await Promise.all([launch(), sharedRun(WORKFLOWS)]);
afterAll(() => browser.close());

async function send(records: object[], workflow = 'fleet') {
  await run.request(`/ingest/${workflow}/vans`, records);
  await until(async () => {
    const { backlog, sinks } = (await run.request(`/api/v1/status?workflow=${workflow}`)).workflows[0];
    return backlog === 0 && sinks.every(({ pending }) => pending === 0);
  });
}

/** In India, whose offset is no whole number of hours. */
async function visit(query: string): Promise<Page> {
  const page = await open(browser, 'about:blank');
  const session = await page.context().newCDPSession(page);
  await session.send('Emulation.setTimezoneOverride', { timezoneId: 'Asia/Kolkata' });
  await page.goto(`${run.url}/?${query}#token=${run.readToken}`);
  return page;
}
const inIndia = (time: number) => new Date(time + 5.5 * 3_600_000).toISOString();
const card = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
const see = (where: Page | Locator, text: string | RegExp) =>
  where.getByText(text).filter({ visible: true }).first().waitFor();
const rows = (list: Locator, count: number) => until(async () => (await list.getByRole('listitem').count()) === count);
const fits = (page: Page) => page.evaluate('document.documentElement.scrollWidth <= innerWidth');

// Half an hour ago, it drove north for 4 km, part of the way at 108 km/h, and then stood.
const START = Math.floor(Date.now() / 60_000) * 60_000 - 1_800_000;
const SPEEDS = [0, 10, 20, 30, 30, 20, 13.33, 10, 0, 0, 0, 0, 0];
let metres = 0;
const drive = SPEEDS.map((speed, index) => {
  metres += ((speed + (SPEEDS[index - 1] ?? 0)) / 2) * 30;
  const lat = 60 + metres / 111_195;
  return { vehicle: 'Åsa/Van 7', time: START + index * 30_000, lat, lon: 25, speed, cargoC: index / 2, alarm: 0 };
});
await send(drive);

it('lists the alerts that came while no page was open, loses none of a burst, and leads to the map', async () => {
  const page = await visit('workflow=fleet');
  const alerts = card(page, 'Alerts');
  await see(alerts, '108 km/h where the limit is 80 km/h. Lasted 30 s');
  await rows(alerts, 1);
  await see(alerts, inIndia(START + 90_000).slice(11, 19));
  await see(alerts, '60.0121°N 25.0000°E');
  expect(await alerts.innerText()).not.toContain('Still going on');

  // They are older than the alert that is shown, and more than a page.
  const panic = { time: START - 1000, lat: 61, lon: 26, alarm: 1 };
  await send(Array.from({ length: 130 }, (_none, n) => ({ ...panic, vehicle: `bus-${n}`, note: `${MARKUP} no${n}` })));
  await rows(alerts, 100);
  await alerts.getByRole('button', { name: 'Show older' }).click();
  await rows(alerts, 131);

  await page.setViewportSize({ width: 380, height: 760 });
  await alerts.getByLabel('Search alerts').fill('PANIC no129');
  await rows(alerts, 1);
  await alerts.getByRole('button', { name: 'Panic' }).press('Enter');
  const note = page.locator('.leaflet-popup');
  await see(note, `${MARKUP} no129`);
  await until(async () => ((await note.boundingBox())?.y ?? -1) > 0);
  expect(await fits(page)).toBe(true);
  expect(await page.locator('.injected').count()).toBe(0);
  await note.getByRole('link', { name: 'bus-129 at that time' }).click();
  await see(card(page, 'Track'), '61.0000°N 26.0000°E');
  await page.goBack();
  expect(await page.getByLabel('Search alerts').inputValue()).toBe('PANIC no129');
});

it('finds a vehicle by part of its name, and shows its age, track, sensors, trips and alerts', async () => {
  // The newest record has no position, and the last to come is old.
  const vehicle = drive[0].vehicle;
  await send([
    { vehicle, time: Date.now(), cargoC: 2 },
    { vehicle, time: START - 7_200_000, lat: 10, lon: 10 },
  ]);
  const page = await visit('workflow=fleet');
  await page.getByLabel('Find a vehicle').fill('asa/VAN');
  await rows(card(page, 'Vehicles'), 1);
  await page.keyboard.press('Enter');
  const note = page.locator('.leaflet-popup');
  await see(note, /0 km\/h · 2[4-7] min ago/);
  await see(note, '60.0360°N 25.0000°E');
  await note.getByRole('link').click();

  await see(card(page, 'Trips'), '4 km in 4 min');
  await see(card(page, 'Alerts'), '108 km/h where');
  await see(card(page, 'Cargo'), '2 °C');
  await page.getByLabel('Moment').fill('3');
  await see(card(page, 'Track'), `${inIndia(START + 90_000).slice(11, 19)} · 60.0121°N`);
  await see(card(page, 'Speed'), '108 km/h');
  await see(card(page, 'Cargo'), '1.5 °C');

  // A time within the trip, after the speeding.
  await page.getByLabel('From', { exact: true }).fill(inIndia(START + 180_000).slice(0, 16));
  await page.getByLabel('To', { exact: true }).fill(inIndia(START + 240_000).slice(0, 16));
  await page.getByRole('button', { name: 'Show', exact: true }).click();
  await page.setViewportSize({ width: 380, height: 760 });
  await page.reload();
  await see(card(page, 'Alerts'), 'No alerts in this time');
  await see(card(page, 'Trips'), '4 km in 4 min');
  await see(card(page, 'Speed'), '36 km/h');
  expect(await page.getByLabel('Moment').getAttribute('max')).toBe('1');
  expect(await fits(page)).toBe(true);

  // The map is closed while a resize and a zoom are under way, and neither may throw afterwards.
  await page.evaluate(`(async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const map = document.querySelector('[aria-label=Track] [role=application]');
    map.style.width = '200px';
    dispatchEvent(new Event('resize'));
    await frame();
    map.querySelector('.leaflet-control-zoom-out').click();
    await frame();
    [...document.querySelectorAll('button')].find((button) => button.textContent.includes('plain')).click();
    await new Promise((done) => setTimeout(done, 400));
  })()`);
  await card(page, 'Graph').waitFor();
});

it('marks an alert until it ends, and lists a vehicle that has no position', async () => {
  const door = (type: string, time: number) =>
    run.request('/ingest/fleet/doors', [{ vehicle: 'lorry', type, start, time }]);
  const start = Date.now() - 60_000;
  await door('door-start', start);
  await send([{ vehicle: 'trailer', time: Date.now(), cargoC: 3 }]);
  const page = await visit('workflow=fleet');
  const alert = card(page, 'Alerts').getByRole('listitem').filter({ hasText: 'lorry' });
  await see(alert, 'Still going on');
  await door('door-end', start + 30_000);
  await see(alert, 'Lasted 30 s');
  expect(await alert.innerText()).not.toContain('Still going on');

  await page.getByLabel('Find a vehicle').fill('trail');
  await see(card(page, 'Vehicles'), 'no position');
  await page.keyboard.press('Enter');
  await see(card(page, 'Cargo'), '3 °C');
});

it('draws the vehicles of a workflow with no views, keeps a tooltip, and says what to add', async () => {
  const page = await visit('workflow=plain');
  await page.getByRole('link', { name: 'Fleet' }).click();
  await see(page, 'show: alerts');
  await see(page, 'show: positions');
  const fix = { vehicle: MARKUP, time: Date.now() - 300_000, lat: 60.17, lon: 24.94, speed: 30, alarm: 1 };
  // A sample has only what passes while the page is open.
  await until(async () => {
    await send([fix], 'plain');
    await page.waitForTimeout(100);
    return page.getByText('1 seen 1 to 10 min ago').count();
  });
  await see(page, 'Set time on the source vans');
  await page.getByRole('application').hover();
  const tooltip = page.locator('.leaflet-tooltip.pointed');
  await see(tooltip, `${MARKUP} · 108 km/h · 5 min ago`);
  await send(
    [
      { ...fix, time: Date.now(), speed: 10 },
      { ...fix, lat: 10 },
    ],
    'plain',
  );
  await see(tooltip, /36 km\/h · \d+ s ago/);
  expect(await page.locator('.injected').count()).toBe(0);
});

it('says how many nodes of a wide graph are out of sight, fits them, and goes to one with a fault', async () => {
  const page = await visit('workflow=wide');
  await page.setViewportSize({ width: 380, height: 760 });
  const graph = card(page, 'Graph');
  const inSight = async (name: string) => {
    const box = await graph.locator('.node', { hasText: name }).boundingBox();
    return box !== null && box.x >= 0 && box.x + box.width <= 380;
  };
  const cues = graph.getByRole('button', { name: /more at the/ });
  await until(async () => (await cues.count()) === 2 && !(await inSight('dead')));
  await run.request('/ingest/wide/vans', [drive[0]]);
  await until(async () => (await inSight('dead')) && (await cues.count()) === 1);
  await cues.click();
  await until(async () => !(await inSight('dead')));
  await graph.getByRole('button', { name: 'Fit', exact: true }).click();
  await until(async () => (await cues.count()) === 0);
  expect([await inSight('dead'), await inSight('view-1'), await fits(page)]).toEqual([true, true, true]);
});
