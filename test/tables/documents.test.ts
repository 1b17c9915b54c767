import { once } from 'node:events';
import { appendFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, onTestFinished } from 'vitest';
import { checkWorkflow } from '../../src/app/check-workflow.js';
import { scratch } from '../support/scratch.js';
import { openTable } from './support.js';

async function serving(answer: { body: string; status?: number; headers?: object }) {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(request.headers);
    const isKnown = answer.headers?.etag && request.headers['if-none-match'] === answer.headers.etag;
    response.writeHead(isKnown ? 304 : (answer.status ?? 200), answer.headers).end(answer.body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { requests, url: `http://127.0.0.1:${server.address().port}/rows` };
}

async function rowsOf(body: unknown, settings = {}) {
  const { url } = await serving({ body: typeof body === 'string' ? body : JSON.stringify(body) });
  return (await openTable({ type: 'http', url, ...settings })).read();
}

describe('the rows of a document', () => {
  const van = { id: 'a', drivers: [{ id: 7 }] };
  it.each([
    ['a list', [van], {}],
    ['a wrapped list', { count: 1, vans: [van], links: [{ rel: 'next' }] }, {}],
    ['a list deep in a wrapper', { data: { vans: [van] }, meta: { page: 1 }, errors: [] }, {}],
    ['rows by key', { a: van }, {}],
    ['rows by key in a wrapper', { data: { a: van }, meta: { page: 1 } }, {}],
    ['the list that records names', { vans: [van], depots: [{ id: 'x' }] }, { records: 'vans' }],
  ])('are found in %s', async (_what, body, settings) => {
    expect(await rowsOf(body, settings)).toEqual({ a: van });
  });

  it('keep the ids of CSV as they are written, and give null for an empty cell', async () => {
    const csv = 'Vehicle ID;Seats;Max C\n007;12;4,5\n7;;\n1.10;3;8\n1,500;3;8\nTRUE;1;2\n';
    expect(await rowsOf(csv, { key: 'vehicleId' })).toEqual({
      '007': { 'Vehicle ID': '007', Seats: 12, 'Max C': 4.5 },
      7: { 'Vehicle ID': '7', Seats: null, 'Max C': null },
      '1.10': { 'Vehicle ID': '1.10', Seats: 3, 'Max C': 8 },
      '1,500': { 'Vehicle ID': '1,500', Seats: 3, 'Max C': 8 },
      TRUE: { 'Vehicle ID': 'TRUE', Seats: 1, 'Max C': 2 },
    });
    expect(Object.keys(await rowsOf('[{"id":12345678901234567891}]'))).toEqual(['12345678901234567891']);
  });

  it('are the features of a FeatureCollection, none of which is lost', async () => {
    const geometry = { type: 'Point', coordinates: [24, 60] };
    const features = [{ id: 'd' }, { properties: { Name: 'School' } }, { properties: { name: 'School' } }, {}];
    const body = { type: 'FeatureCollection', features: features.map((it) => ({ type: 'Feature', geometry, ...it })) };
    expect(await rowsOf(body)).toEqual({
      d: { id: 'd', geometry },
      School: { id: 'School', Name: 'School', geometry },
      'School (2)': { id: 'School (2)', name: 'School', geometry },
      4: { id: 4, geometry },
    });
  });

  it.each(['[]', '{}', '{"count":0,"vans":[]}', 'id,plate\n'])('may be none, as in %j', async (body) => {
    expect(await rowsOf(body)).toEqual({});
  });

  it.each([
    ['', 'it is empty'],
    ['<html>Sign in</html>', 'a web page'],
    ['{"id":1}\n{"id":2}\n', 'a JSON value on each line'],
    ['Service unavailable', 'no column "id"'],
    ['{"error":{"code":429}}', 'reports an error'],
    ['{"data":{"vans":[]},"errors":[{"message":"denied"}]}', 'reports an error'],
    ['{"message":"Try later"}', 'its fields are message'],
    ['{"vans":[],"depots":[{"id":1}]}', 'the lists "vans" and "depots"'],
    ['[{"id":1},\n{"id"', 'at line 2: bad JSON'],
    ['id,plate\na,1\nb,2,3\n', 'at line 3: The row has 3 cells'],
    ['id,plate\n,A\n,B\n', 'its key column "id" is empty'],
    ['id;kg\na;1.200\n', "Set the table's decimal mark"],
    ['id,plate\n3.56938E+14,A\n', 'has lost digits'],
  ])('are not taken from %j', async (body, cause) => {
    await expect(rowsOf(body)).rejects.toThrow(cause);
  });
});

describe('an http table', () => {
  it('asks only for what has changed', async () => {
    const answer = { body: '[{"id":1}]', headers: { etag: '"1"' } };
    const { url, requests } = await serving(answer);
    const table = await openTable({ type: 'http', url, headers: { 'X-Key': 'abc' } });
    expect([await table.read(), await table.read()]).toEqual([{ 1: { id: 1 } }, undefined]);
    Object.assign(answer, { body: '[{"id":2}]', headers: { etag: '"2"' } });
    expect(await table.read()).toEqual({ 2: { id: 2 } });
    expect(requests.map((it) => `${it['x-key']} ${it['if-none-match']}`)).toEqual([
      'abc undefined',
      'abc "1"',
      'abc "1"',
    ]);
  });

  it.each([
    [{ status: 429, headers: { 'retry-after': '120' } }, 120_000],
    [{ status: 403 }, 30_000],
    [{ status: 200 }, 30_000],
    [{ status: 503 }, 0],
  ])('after %j waits %i ms, and shows no key', async (answer, waitMs) => {
    const { url } = await serving({ body: 'No access for k3y-of-the-fleet', ...answer });
    const table = await openTable({ type: 'http', url, headers: { 'X-Key': 'k3y-of-the-fleet' } });
    const error = await table.read().catch((thrown) => thrown);
    expect(error).toMatchObject({ waitMs, message: expect.stringContaining('No access for ***') });
    expect(error.message).not.toContain('k3y');
  });
});

describe('a file table', () => {
  async function watching(name: string, content: string) {
    const folder = scratch({ [name]: content });
    const table = await openTable({ type: 'file', path: name }, { folder });
    await table.read();
    return { table, path: join(folder, name) };
  }

  it('is read only when it has changed, through a rename and an absence', async () => {
    const { table, path } = await watching('vans.json', '{"a":{"n":1}}');
    expect(await table.read()).toBeUndefined();
    writeFileSync(`${path}~`, '{"a":{"n":2}}');
    renameSync(`${path}~`, path);
    expect(await table.read()).toEqual({ a: { n: 2 } });
    rmSync(path);
    await expect(table.read()).rejects.toThrow('does not exist');
    writeFileSync(path, '{"a":{"n"');
    const reading = table.read();
    await sleep(50);
    appendFileSync(path, ':3}}');
    expect(await reading).toEqual({ a: { n: 3 } });
  });

  it.each([
    ['between two rows', 'id,plate\na,NEW\n', 'b,BBB\n'],
    ['in its last cell', 'id,plate\na,NEW\nb,B', 'BB\n'],
  ])('is not cut short by a writer of CSV that pauses %s', async (_where, first, rest) => {
    const { table, path } = await watching('vans.csv', 'id,plate\na,AAA\nb,BBB\n');
    writeFileSync(path, first);
    const reading = table.read();
    await sleep(800);
    appendFileSync(path, rest);
    expect(await reading).toEqual({ a: { id: 'a', plate: 'NEW' }, b: { id: 'b', plate: 'BBB' } });
  });

  it('loses a deleted row of CSV, even if the file is written again and again', async () => {
    const { table, path } = await watching('vans.csv', 'id\na\nb\n');
    writeFileSync(path, 'id\na\n');
    const writing = setInterval(() => writeFileSync(path, 'id\na\n'), 1500);
    onTestFinished(() => clearInterval(writing));
    expect(await table.read()).toEqual({ a: { id: 'a' } });
  });

  it.each([
    [undefined, /vans\.csv does not exist/],
    ['vehicle,plate\na,1\n', /no column "id".*vehicle, plate/],
    ['id,plate\na,1\nb,2,3\n', /vans\.csv:3.*3 cells/s],
    ['id,plate\na,1\na,2\n', /the key of an earlier one, such as "a"/],
  ])('has the faults of %j found by check', async (csv, fault) => {
    const flow = 'sources: { in: { type: http } }\ntables: { vans: { type: file, path: vans.csv } }';
    const folder = scratch({ 'flow.yaml': flow, ...(csv && { 'vans.csv': csv }) });
    await expect(checkWorkflow(join(folder, 'flow.yaml'))).rejects.toThrow(fault);
  });
});
