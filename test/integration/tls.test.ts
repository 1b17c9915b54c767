import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, readRecords, spawnCli } from '../support/cli.js';
import { freePort, scratch } from '../support/scratch.js';

/** A private authority, and two certificates from it: one for 127.0.0.1 and one for a name only. */
function makeCertificates(cwd) {
  const make = (name, more) => {
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name}`;
    const args = `${request} -out ${name}.pem -keyout ${name}.key ${more}`.trim().split(' ');
    execFileSync('openssl', args, { cwd, stdio: 'ignore' });
  };
  const signed = '-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=';
  make('ca', '');
  make('local', `${signed}IP:127.0.0.1`);
  make('named', `${signed}DNS:gateway.example.org`);
}

async function secured(name) {
  const port = await freePort();
  const cwd = scratch({
    'w.yaml': `broker: { port: ${port}, tls: { cert: local.pem, key: local.key }, users: { vans: van-password } }
sources: { in: { type: mqtt, topic: "fleet/{vehicle}" } }
sinks: { out: { from: in, type: file, path: out.ndjson } }`,
    capture: '1700000000 fleet/a {"speed":5}\n'.repeat(500),
  });
  makeCertificates(cwd);
  const run = spawnCli(['run', 'w.yaml', '--port=0', `--tls-cert=${name}.pem`, `--tls-key=${name}.key`], { cwd });
  await run.waitFor(() => run.output.stderr.includes('The API is listening'));
  return { cwd, port, run, ...JSON.parse(readFileSync(join(cwd, '.contraflow/api.json'), 'utf8')) };
}

test('a remote client needs the authority, and the broker takes only TLS with a password', async () => {
  const { cwd, port, run, url, token } = await secured('local');
  const ca = join(cwd, 'ca.pem');
  const status = (more, env) => cli(['status', '--url', url, '--token', token, ...more], { env });
  const publish = (scheme, ...more) =>
    cli(['publish', 'capture', '--fast', '--url', `${scheme}://vans:van-password@127.0.0.1:${port}`, ...more], { cwd });
  const [untrusted, byFlag, byVariable, plain, plainMqtt] = await Promise.all([
    status([]),
    status(['--ca', ca]),
    status([], { CONTRAFLOW_CA: ca }),
    status(['--url', url.replace('https', 'http')]),
    publish('mqtt'),
  ]);
  expect(untrusted.stderr).toMatch(/is not trusted.*\n.*--ca/);
  expect(plain.stderr).toContain('use https://');
  expect([byFlag.code, byVariable.code, plainMqtt.code]).toEqual([0, 0, 1]);
  expect(await publish('mqtts', '--ca', ca)).toMatchObject({ code: 0 });
  await run.waitFor(() => readRecords(join(cwd, 'out.ndjson')).length === 500);
});

test('a local client needs no flags, whatever the certificate names', async () => {
  const { cwd, run, url, port } = await secured('named');
  expect(await cli(['status'], { cwd })).toMatchObject({ code: 0 });
  expect((await cli(['status', '--ca', 'ca.pem'], { cwd })).stderr).toContain('is not trusted');

  // Connections that never begin their handshake do not hold up the stop.
  const silent = [port, new URL(url).port].map((to) => connect(to, '127.0.0.1').on('error', () => {}));
  await Promise.all(silent.map((socket) => once(socket, 'connect')));
  expect((await run.stop()).code).toBe(0);

  const mismatched = await cli(['run', 'w.yaml', '--port=0', '--tls-cert=named.pem', '--tls-key=ca.key'], { cwd });
  expect(mismatched.stderr).toMatch(/Cannot use --tls-cert and --tls-key: .*mismatch/);
});
