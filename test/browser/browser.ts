import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Browser, chromium, type Page } from 'playwright-core';
import { afterAll, expect, onTestFinished } from 'vitest';
import { until } from '../support/scratch.js';

export function launch(): Promise<Browser> {
  const onPath = (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)));
  const executablePath = process.env.CONTRAFLOW_CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error('Install Chromium, or set CONTRAFLOW_CHROMIUM to its path');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

const DESKTOP = { width: 1280, height: 800 };

/** `faults` fills as the page throws or breaks its Content-Security-Policy. */
async function watchedPage(browser: Browser) {
  const page = await browser.newPage({ viewport: DESKTOP });
  page.setDefaultTimeout(45_000);
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(String(error.stack)));
  page.on('console', (line) => /Content.Security.Policy/i.test(line.text()) && faults.push(line.text()));
  return { page, faults };
}

/** The test fails if the page throws or breaks its Content-Security-Policy. */
export async function open(browser: Browser, link: string): Promise<Page> {
  const { page, faults } = await watchedPage(browser);
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(link);
  return page;
}

/** Gives the same as `open`, for tests that take turns in one page. A new page starts processes of its own. */
export async function sharedPage(browser: Browser): Promise<(link: string) => Promise<Page>> {
  const { page, faults } = await watchedPage(browser);
  return async (link) => {
    onTestFinished(() => expect(faults.splice(0)).toEqual([]));
    await page.unrouteAll();
    await page.setViewportSize(DESKTOP);
    // A link that differs only in its fragment loads nothing.
    if (!(await page.goto(link))) await page.reload();
    return page;
  };
}

/** One `contraflow run` of all the YAML files, for all the tests of a file. Call it at the file's top level. */
export async function sharedRun(files: Record<string, string>, env: Record<string, string> = {}) {
  const cwd = mkdtempSync(join(tmpdir(), 'contraflow-'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  const entry = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));
  const workflows = Object.keys(files).filter((name) => name.endsWith('.yaml'));
  const child = spawn(process.execPath, [entry, 'run', ...workflows, '--port', '0'], { cwd, env });
  const exited = once(child, 'close');
  let log = '';
  child.stderr.on('data', (text) => {
    log += text;
  });
  afterAll(async () => {
    child.kill('SIGKILL');
    await exited;
    rmSync(cwd, { recursive: true, force: true, maxRetries: 3 });
  });
  await until(() => child.exitCode !== null || log.includes('The API is listening'));
  if (child.exitCode !== null) throw new Error(log);
  const { url, token, readToken } = JSON.parse(readFileSync(join(cwd, '.contraflow/api.json'), 'utf8'));
  /** A POST if it has a body. It throws unless the request succeeds. */
  const request = async (path: string, body?: unknown) => {
    const sent = body === undefined ? {} : { method: 'POST', body: JSON.stringify(body) };
    const answer = await fetch(url + path, { ...sent, headers: { authorization: `Bearer ${token}` } });
    if (!answer.ok) throw new Error(await answer.text());
    return answer.json();
  };
  return { cwd, url, token, readToken, request, kill: () => child.kill('SIGKILL'), log: () => log };
}
