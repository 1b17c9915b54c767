import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { cli, parseLines } from '../support/cli.js';
import { storedDeadLetters } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const PAGE = readFileSync('docs/fleet-services.md', 'utf8');
const WORKFLOW = /```yaml\n(.*?)```/s.exec(PAGE)?.[1] ?? '';
const HEADER = 'Fleet export\n\nVehicle ID;Date Time;Latitude;Longitude;Speed\n';
/** At 90 km/h a minute is 0.0135 degrees of latitude. */
const latitude = (minute: number) => (40 + minute * 0.0135).toFixed(4).replace('.', ',');
const row = (minute: number) => `007;${1767268800 + minute * 60};${latitude(minute)};24,9;90\n`;
const minutes = (count: number) => Array.from({ length: count }, (_, minute) => minute);
const lineOf = (text: string) => WORKFLOW.split('\n').findIndex((line) => line.includes(text)) + 1;

function folder(workflow: string, order = minutes(20)) {
  return scratch({ 'workflow.yaml': workflow, 'export.csv': HEADER + order.map(row).join(''), 'zones.json': '[1]' });
}
const run = (cwd: string) => cli(['run', 'workflow.yaml', '--port', '0', '--data-dir', 'data'], { cwd });
const check = (cwd: string) => cli(['check', 'workflow.yaml'], { cwd });

describe('the CSV workflow of docs/fleet-services.md', () => {
  it('finds the trip and the speeding in a file that is sorted backwards', async () => {
    const { stdout, stderr } = await run(folder(WORKFLOW.replace(/.*lateness.*\n/, ''), minutes(20).reverse()));
    expect(parseLines(stdout)).toEqual(
      expect.arrayContaining([
        expect.objectContaining({ type: 'trip', vehicle: '007' }),
        expect.objectContaining({ type: 'speeding-start', maxKmh: 90 }),
      ]),
    );
    expect(stderr).not.toContain('WARNING');
  });

  it('refuses a misspelt optional column, and suggests the right one', async () => {
    const cwd = folder(WORKFLOW.replace('from: Speed', 'from: sped'));
    const message = 'fields.speed names the column "sped", which the file does not have. Did you mean "Speed"?';
    expect((await check(cwd)).stderr).toContain(`workflow.yaml:${lineOf('from: Speed')}:7: ${message}`);
    const { stdout, stderr, code } = await run(cwd);
    expect(stderr).toContain(`export.csv:3: ${message}`);
    expect(stdout).toBe('');
    expect(code).not.toBe(0);
  });

  it('finds a column whose name was typed in full-width characters', async () => {
    const cwd = scratch({ 'workflow.yaml': WORKFLOW, 'export.csv': HEADER.replace('ID', 'ＩＤ') + row(0) });
    expect((await run(cwd)).stderr).toContain('with 0 dead letters');
  });

  it("shows faults in a built-in's params at their lines of the workflow", async () => {
    const cwd = folder(
      WORKFLOW.replace('limitKmh: 80', 'zones: { $file: zones.json }').replace(
        'use: trips',
        '$&, params: { minstp: 1m }',
      ),
    );
    const { stderr } = await check(cwd);
    expect(stderr).toMatch(new RegExp(`workflow.yaml:${lineOf('use: trips')}:\\d+: .*Did you mean "minStop"`));
    expect(stderr).toMatch(new RegExp(`workflow.yaml:${lineOf('use: speeding')}:\\d+: .*"zones" is not valid`));
    const ran = await run(cwd);
    expect(ran.stderr).toContain(stderr);
    expect(ran.stderr).not.toContain('trips.ts');
  });

  it('ends with a warning that names "lateness" when rows came later than it states', async () => {
    const workflow = WORKFLOW.replace(/.*lateness.*\n/, '').replace(/( +)type: file\n/, '$&$1lateness: 5s\n');
    const cwd = folder(workflow, [...minutes(2000).map((minute) => minute + 3), 0, 1]);
    const { stderr } = await run(cwd);
    expect(stderr).toMatch(/\n\nWARNING: .* 2 records of 2,002 in cleaning\.\n.*raise "lateness".*\n.*--data-dir.*\n$/);
    const [letter] = await storedDeadLetters(cwd);
    expect(letter.error).toMatch(/"lateness".*"allowedLateness"/);
  });
});

it('the runtime and what it reads files with import no connector', () => {
  const files = readdirSync('src', { recursive: true, encoding: 'utf8' });
  const inner = files.filter((file) => /^(runtime|formats|workflow|storage).*\.ts$/.test(file));
  expect(inner).toContain('formats/data-file.ts');
  expect(inner.filter((file) => /'[./]+(sources|sinks)\//.test(readFileSync(`src/${file}`, 'utf8')))).toEqual([]);
});
