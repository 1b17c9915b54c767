import { type Command, InvalidArgumentError, Option } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import { noted } from '../../base/redaction.js';
import type {
  ApplyOptions,
  ChangeOptions,
  ChangeResult,
  OpenWindows,
  PromoteOptions,
  RemoveOptions,
  ShadowReport,
} from '../../runtime/public/changes.js';
import { printable } from '../../telemetry/printable.js';
import type { ReplicaRange } from '../../workflow/spec.js';
import { type ClientOptions, createClient, sameTarget, withClientOptions } from '../client.js';
import { addCommand, nameList, positiveDuration, wholeNumber } from '../options.js';
import { print, printJson, printNote, printWarnings } from '../output.js';
import { type CodeFlags, codeAndParams, withCodeOptions, withFilesRead } from '../service-code.js';
import { trialLine, trialLines } from '../trial-text.js';

interface DeployFlags extends ChangeFlags, CodeFlags {
  resetState?: boolean;
  shadow?: number;
}

export function deployCommand(program: Command): void {
  const command = addCommand(program, 'deploy', 'swap a running service for a new version, losing nothing', [
    'deploy odometer ./odometer-v2.ts',
    'deploy odometer ./odometer-v2.ts --shadow 5m',
    `deploy harsh-braking --params '{"threshold": 4}'`,
  ]).argument('<service>', 'the service to replace');
  withCodeOptions(command, 'params to set; the others stay, and null unsets one')
    .option('--reset-state', 'start the new version with no state')
    .addOption(
      new Option('--shadow <duration>', 'only run it beside the live version for this long, and compare the two')
        .argParser(positiveDuration)
        .conflicts(['dryRun', 'ifRevision', 'ifDigest', 'resetState', 'trial']),
    );
  withChangeOptions(command).action(deploy);
}

async function deploy(service: string, file: string | undefined, flags: DeployFlags): Promise<void> {
  const { trial, resetState, shadow: durationMs, use, params } = flags;
  const onlyParams = params && (file ?? use ?? durationMs) === undefined;
  const code = onlyParams ? { params: await withFilesRead(params) } : await codeAndParams(file, flags);
  if (durationMs === undefined)
    return sendChange(['services', service, 'deploy'], { ...code, trial, resetState }, flags);

  const client = createClient(flags);
  printNote(`Shadowing ${service} for ${durationMs / 1000} s. The new version's output is discarded.`);
  const report = await client.post<ShadowReport>(['services', service, 'shadow'], { ...code, durationMs });
  if (flags.json) return printJson(report);
  const promote = ['contraflow promote', service, '--shadow', report.id, ...sameTarget(flags)].join(' ');
  print(
    [...trialLines(report, 'Shadow'), '', 'Nothing was changed. To make this version live:', `  ${promote}`].join('\n'),
  );
}

/** The commands that switch a service to a version that the runtime already holds. */

export function promoteCommand(program: Command): void {
  addSwitch(
    addCommand(program, 'promote', 'deploy a version that was shadowed', ['promote odometer --shadow 5f0c91ab'])
      .argument('<service>', 'the service that was shadowed')
      .option('--shadow <id>', "the id in the shadow's report; needed if several versions were shadowed"),
  );
}

export function rollbackCommand(program: Command): void {
  const command = addCommand(program, 'rollback', 'return a service to its previous version', ['rollback odometer']);
  addSwitch(command.argument('<service>', 'the service to roll back'));
}

function addSwitch(command: Command): void {
  withChangeOptions(command.option('--reset-state', 'start that version with no state')).action(
    (service: string, flags: ChangeFlags & PromoteOptions) =>
      sendChange(['services', service, command.name()], { resetState: flags.resetState, shadow: flags.shadow }, flags),
  );
}

interface InsertFlags extends ChangeFlags, CodeFlags {
  from: string[];
  before?: string[];
  share?: string;
  by?: string;
  replicas?: ReplicaRange | 'auto';
}

export function insertCommand(program: Command): void {
  const command = addCommand(program, 'insert', 'add a service to a running workflow', [
    'insert smooth ./smooth.ts --from vehicles --before odometer',
    'insert sample ./sample.ts --from vehicles --share 30%',
    `insert zones geofence --from vehicles --params '{"zones": {"$file": "./zones.geojson"}}'`,
  ]).argument('<service>', 'the name of the new service');
  withCodeOptions(command, "the service's params")
    .requiredOption('--from <nodes>', 'the sources and services that it reads, such as a,b.late', nameList)
    .option('--before <nodes>', 'services or sinks that will read it in place of those inputs', nameList)
    .option('--share <percent>', 'read only this share of each input, such as 30%')
    .option('--by <field>', 'the field that decides which share a record falls in (default: vehicle)')
    .option('--replicas <n>', 'a number, a range such as 1-4, or auto (the default)', replicaRange);
  withChangeOptions(command).action(insert);
}

async function insert(service: string, file: string | undefined, flags: InsertFlags): Promise<void> {
  const { before, trial } = flags;
  const from = await writtenEdges(flags);
  const replicas = flags.replicas === 'auto' ? undefined : flags.replicas;
  const body = { ...(await codeAndParams(file, flags)), from, before, replicas, trial };
  await sendChange(['services', service, 'insert'], body, flags);
}

/** Checked here too, so that a mistake is reported under the name of its flag. */
async function writtenEdges({ from, share, by }: InsertFlags): Promise<object[]> {
  const { edge } = await import('../../workflow/schema/services.js');
  const { hintOf } = await import('../../workflow/schema/values.js');
  if (by !== undefined && share === undefined) throw new ContraflowError('BAD_REQUEST', '--by needs --share');
  const written = from.map((node) => ({ node, share, by }));
  const [issue] = written.flatMap((each) => edge.safeParse(each).error?.issues ?? []);
  if (!issue) return written;
  const flag = issue.path[0] === 'node' ? 'from' : String(issue.path[0]);
  throw new ContraflowError('BAD_REQUEST', { message: `--${flag} ${issue.message}`, hint: hintOf(issue) });
}

function replicaRange(text: string): ReplicaRange | 'auto' {
  if (text === 'auto') return text;
  const [, min, max = min] = /^(\d+)(?:(?:-|\.\.)(\d+))?$/.exec(text) ?? [];
  if (Number(min) >= 1 && Number(min) <= Number(max)) return { min: Number(min), max: Number(max) };
  throw new InvalidArgumentError('Give a whole number from 1, a range such as 1-4, or auto.');
}

export function removeCommand(program: Command): void {
  const command = addCommand(program, 'remove', 'take a service out of a running workflow', [
    'remove smooth --bypass',
    'remove speeds --subtree --dry-run',
  ])
    .argument('<service>', 'the service to remove')
    .option('--subtree', 'also remove the services downstream, and the sinks left with no input')
    .addOption(new Option('--bypass', 'connect its readers to its inputs').conflicts('subtree'));
  withChangeOptions(withWindowOptions(command)).action(remove);
}

function remove(service: string, flags: ChangeFlags & WindowFlags & RemoveOptions): Promise<void> {
  const { subtree, bypass } = flags;
  return sendChange(['services', service, 'remove'], { subtree, bypass, windows: openWindows(flags) }, flags);
}

export function scaleCommand(program: Command): void {
  const command = addCommand(program, 'scale', 'fix the size of a pool, or hand it back to the scheduler', [
    'scale odometer 4',
    'scale odometer auto',
  ])
    .argument('<service>', 'the service to scale')
    .argument('<replicas>', 'a number, or auto', replicaCount);
  withChangeOptions(command).action((service: string, replicas: number | 'auto', flags: ChangeFlags) =>
    sendChange(['services', service, 'scale'], { replicas }, flags),
  );
}

function replicaCount(text: string): number | 'auto' {
  if (text === 'auto') return text;
  if (/^0*[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1, or auto.');
}

export function applyCommand(program: Command): void {
  const command = addCommand(program, 'apply', 'make a running workflow match its edited file, in one change', [
    'apply fleet.yaml --dry-run',
    'apply fleet.yaml --if-revision 7',
  ])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--reset-state <services>', 'services that start with no state, such as a,b', nameList)
    .option('--no-trial', 'do not try changed services on recent input first');
  withChangeOptions(withWindowOptions(command)).action(apply);
}

async function apply(file: string, flags: ChangeFlags & WindowFlags & ApplyOptions): Promise<void> {
  const { compileWorkflow } = await import('../compile-workflow.js');
  const { spec, bundles, warnings } = await compileWorkflow(file);
  printWarnings(warnings);
  const { resetState, trial } = flags;
  const body = { spec, bundles, ...noted(), resetState, trial, windows: openWindows(flags) };
  await sendChange(['apply'], body, flags);
}

/** What the commands that change a workflow share: their flags, the request, and the report. */

export type ChangeFlags = ClientOptions & ChangeOptions;
export type WindowFlags = Partial<Record<OpenWindows, boolean>>;

export function withChangeOptions(command: Command): Command {
  return withClientOptions(
    command
      .option('--dry-run', 'check the change and show its effects, without making it')
      .option('--if-revision <n>', 'refuse unless this is still the running revision', wholeNumber(0))
      .option('--if-digest <digest>', 'refuse unless this is the change for which a dry run printed that digest'),
  );
}

export function withWindowOptions(command: Command): Command {
  return command
    .option('--flush', 'emit the open windows of a removed service (the default)')
    .addOption(new Option('--discard', 'drop the open windows of a removed service').conflicts('flush'));
}

export function openWindows({ flush, discard }: WindowFlags): OpenWindows | undefined {
  return discard ? 'discard' : flush ? 'flush' : undefined;
}

export async function sendChange(path: string[], body: object, flags: ChangeFlags): Promise<void> {
  const { dryRun, ifRevision, ifDigest } = flags;
  const change = await createClient(flags).post<ChangeResult>(path, { ...body, dryRun, ifRevision, ifDigest });
  printWarnings(change.warnings);
  if (flags.json) printJson(change);
  else print(changeLines(change, dryRun).map(printable).join('\n'));
}

function changeLines(change: ChangeResult, dryRun: boolean | undefined): string[] {
  const { applied, revision, digest, seq, summary, effects, trials, pausedMs } = change;
  if (!applied && summary.length === 0) return [`Nothing differs from revision ${revision}, which runs on.`];
  return [
    ...summary,
    ...effects.map((effect) => `  ${effect}`),
    ...trials.flatMap((trial) => (dryRun ? ['', ...trialLines(trial, 'Trial'), ''] : [trialLine(trial, 'Trial')])),
    applied
      ? `Revision ${revision} is live from message ${seq}; paused ${pausedMs.toFixed(1)} ms.`
      : `Nothing was changed. To make exactly this change, replace --dry-run with --if-revision ${revision} --if-digest ${digest}`,
  ];
}
