/** The `loadtest` command: it checks the flags, runs the test, and reports the result. */

import { ContraflowError } from '../../base/errors.js';
import { noteSecrets } from '../../base/redaction.js';
import { MOST_MESSAGES, type Shape, scheduleOf } from '../../loadtest/messages.js';
import { type LoadTest, type LoadTestResult, runLoadTest } from '../../loadtest/run.js';
import { checkIsLocal, chooseTarget, type Target, type TargetChoices } from '../../loadtest/target.js';
import type { ChangeResult, RuntimeStatus, WorkflowStatus } from '../../runtime/public/handles.js';
import type { ConnectorList } from '../../workflow/connector-list.js';
import { secretsOf } from '../../workflow/secrets.js';
import { Client, type ClientOptions } from '../client.js';
import { reportFile } from '../html-report.js';
import { usageError } from '../options.js';
import { printNote, printResult, progressBar } from '../output.js';
import { codeAndParams } from '../service-code.js';
import { stopSignal } from '../signals.js';
import { htmlReport, planLines, progressLabel, resultLines } from './report.js';
import { withScratchCopy } from './scratch-copy.js';

export interface LoadtestFlags extends ClientOptions, TargetChoices {
  live?: boolean;
  rate: number;
  duration?: number;
  shape: Shape;
  baseRate?: number;
  vehicles: number;
  connections?: number;
  flatOut?: boolean;
  warmUp?: number;
  patience?: number;
  deploy?: string;
  deployAt?: number;
  username?: string;
  password?: string;
  brokerCa?: string;
  html?: string;
  force?: boolean;
}

function refuseIf(isWrong: unknown, message: string): void {
  if (isWrong) throw usageError(message);
}

export async function runLoadtest(flags: LoadtestFlags): Promise<void> {
  noteSecrets(secretsOf({ sources: { flags: { url: flags.broker, password: flags.password } } }));
  const load = loadOf(flags);
  const writeReport = await reportFile(flags);
  checkIsLocal('runtime', new Client(flags).base, flags);
  if (flags.broker && !flags.live) printNote('--broker is not used, since a scratch copy has a broker of its own.');
  const stop = stopSignal('Stopped without an audit.');
  const anonymous = { username: undefined, password: undefined, brokerCa: undefined };
  const { title, result } = await (flags.live
    ? test(flags, load, stop)
    : withScratchCopy(flags, stop, (copy) => test({ ...flags, ...copy, ...anonymous }, load, stop)));

  printResult(flags, { ...result, load, live: flags.live === true }, () => resultLines(result));
  if (!result.passed) process.exitCode = 1;
  await writeReport?.(htmlReport(title, result));
  if (writeReport) printNote(`Wrote ${flags.html}`);
}

async function test(
  flags: LoadtestFlags,
  load: LoadTest['load'],
  stop: AbortSignal,
): Promise<{ title: string; result: LoadTestResult }> {
  const { username, password, brokerCa: ca, warmUp: warmUpMs = 0, patience: patienceMs = 30_000 } = flags;
  const runtime = new Client(flags);
  const { base, token } = runtime;
  const target = chooseTarget(await runtime.get<ConnectorList>(['connectors']), base, flags);
  checkSuits(target, flags);
  const client = new Client({ ...flags, workflow: target.workflow });
  const status = async (): Promise<WorkflowStatus> => (await client.get<RuntimeStatus>(['status'])).workflows[0];
  const source = (await status()).sources.find(({ name }) => name === target.source.name);
  if (source && target.source.topics && !source.connected) {
    throw new ContraflowError('UNAVAILABLE', `The source "${source.name}" is not connected; see \`contraflow status\``);
  }
  const deploy = await deployOf(flags, load.durationMs, client);

  const plan = planLines(target, load, flags.live === true);
  printNote(plan);
  const bar = progressBar();
  const result = await runLoadTest({
    ...{ target, load, warmUpMs, patienceMs, token, deploy, status },
    silenceMs: flags.patience ?? 3000,
    marksRequired: flags.audit === 'results',
    credentials: { username, password, ca },
    onSample: (sample) => bar.show((1000 * sample.second) / load.durationMs, progressLabel(sample)),
    stop,
  }).finally(bar.clear);
  return { title: plan[0], result };
}

function loadOf(flags: LoadtestFlags): LoadTest['load'] {
  const { shape, rate, vehicles, baseRate = rate / 5, duration: durationMs = 10_000 } = flags;
  const { connections = 10, flatOut = false, warmUp = 0, deployAt = 0 } = flags;
  const load = { shape, rate, baseRate, durationMs, vehicles, connections, flatOut };
  refuseIf(baseRate > rate, '--base-rate is above --rate, which is the peak');
  refuseIf(flags.baseRate !== undefined && shape === 'constant', '--base-rate needs --shape step, ramp or spike');
  refuseIf(warmUp >= durationMs, '--warm-up is a part of --duration, and must be shorter');
  refuseIf(deployAt >= durationMs, '--deploy-at must fall within --duration');
  refuseIf(flags.deployAt !== undefined && !flags.deploy, '--deploy-at needs --deploy SERVICE=FILE');
  refuseIf(
    flags.audit === 'counts' && (flags.sink ?? flags.resultsTopic ?? flags.resultsFile),
    '--audit counts reads no results; leave out --sink, --results-topic and --results-file',
  );
  refuseIf(scheduleOf(load).total > MOST_MESSAGES, 'One test audits at most a billion messages; shorten --duration');
  return load;
}

function checkSuits({ input, source }: Target, { shape, topic, flatOut, connections }: LoadtestFlags): void {
  const has = `"${source.name}" has type ${source.type}; choose another with --source`;
  if (input.type === 'http') refuseIf(shape !== 'constant' || topic, `--shape and --topic are for MQTT, and ${has}`);
  else refuseIf(flatOut || connections, `--flat-out and --connections are for HTTP, and ${has}`);
}

/** It is compiled and checked before the run. Only its trial, which needs recent input, falls within the run. */
async function deployOf(flags: LoadtestFlags, durationMs: number, client: Client): Promise<LoadTest['deploy']> {
  if (flags.deploy === undefined) return undefined;
  const [, service, file] = /^([^=]+)=(.+)$/.exec(flags.deploy) ?? [];
  refuseIf(!file, 'Write --deploy SERVICE=FILE, as in --deploy relay=./relay-v2.ts');
  const code = await codeAndParams(file, {});
  const post = (more?: object): Promise<ChangeResult> =>
    client.post(['services', service, 'deploy'], { ...code, ...more });
  const { summary } = await post({ dryRun: true, trial: false });
  refuseIf(summary.length === 0, `"${service}" already runs ${file}, so nothing would be swapped`);
  return { service, atMs: flags.deployAt ?? durationMs / 2, make: post };
}
