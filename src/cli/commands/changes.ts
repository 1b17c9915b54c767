/** The commands that change a running workflow. Each sends one request, and reports what the change did. */

import { type Command, InvalidArgumentError, Option } from 'commander';
import { formatProblem } from '../../base/errors.js';
import { noted, printable } from '../../base/redaction.js';
import type {
  ApplyOptions,
  ChangeOptions,
  ChangeResult,
  OpenWindows,
  PromoteOptions,
  RemoveOptions,
  ShadowReport,
  TrialReport,
  VersionFigures,
} from '../../runtime/public/changes.js';
import type { BackfillOptions, RuntimeStatus } from '../../runtime/public/handles.js';
import { isSqlFile, type ReplicaRange } from '../../workflow/spec.js';
import { Client, type ClientOptions, sameTarget, withClientOptions } from '../client.js';
import {
  moment,
  Progress,
  printFindings,
  refuseWithoutSince,
  spanText,
  withOutsideOption,
  withPastOptions,
} from '../history.js';
import { addCommand, nameList, positiveDuration, usageError, wholeNumber } from '../options.js';
import { counted, grouped, printNote, printResult, printWarnings, shortened, table } from '../output.js';
import {
  type CodeFlags,
  codeAndParams,
  compileWorkflow,
  optionalCodeAndParams,
  withCodeOptions,
} from '../service-code.js';

const PROGRESS_MS = 500;

type ChangeFlags = ClientOptions & ChangeOptions & BackfillOptions;
type WindowFlags = Partial<Record<OpenWindows, boolean>>;

interface DeployFlags extends ChangeFlags, CodeFlags {
  resetState?: boolean;
  shadow?: number;
}

interface InsertFlags extends ChangeFlags, CodeFlags {
  from?: string[];
  before?: string[];
  to?: string[];
  tables?: string[];
  share?: string;
  by?: string;
  replicas?: ReplicaRange | 'auto';
}

export function addChangeCommands(program: Command): void {
  const deployCommand = addCommand(program, 'deploy', 'swap a running service for a new version, losing nothing', [
    'deploy odometer ./odometer-v2.ts',
    'deploy odometer ./odometer-v2.ts --shadow 5m',
    'deploy busy ./busy.sql --dry-run',
    'deploy busy ./busy.sql --since 6h',
    `deploy harsh-braking --params '{"threshold": 4}'`,
  ]).argument('<service>', 'the service to replace');
  withPastOptions(withVersionOptions(deployCommand, 'params to set; the others stay, and null unsets one'))
    .option('--reset-state', 'start the new version with no state')
    .addOption(
      new Option('--shadow <duration>', 'only run it beside the live version for this long, and compare the two')
        .argParser(positiveDuration)
        .conflicts(['dryRun', 'ifRevision', 'ifDigest', 'resetState', 'trial', 'since']),
    );
  withChangeOptions(deployCommand).action(deploy);

  addSwitch(
    addCommand(program, 'promote', 'deploy a version that was shadowed', ['promote odometer --shadow 5f0c91ab'])
      .argument('<service>', 'the service that was shadowed')
      .option('--shadow <id>', "the id in the shadow's report; needed if several versions were shadowed"),
  );

  const rollbackCommand = addCommand(program, 'rollback', 'return a service to its previous version', [
    'rollback odometer',
  ]);
  addSwitch(rollbackCommand.argument('<service>', 'the service to roll back'));

  const insertCommand = addCommand(program, 'insert', 'add a service to a running workflow', [
    'insert smooth ./smooth.ts --from vehicles --before odometer',
    'insert too-warm ./too-warm.sql --to alerts',
    'insert sample ./sample.ts --from vehicles --share 30%',
    `insert zones geofence --from vehicles --params '{"zones": {"$file": "./zones.geojson"}}'`,
  ]).argument('<service>', 'the name of the new service');
  withOutsideOption(withVersionOptions(insertCommand, "the service's params"))
    .option('--from <nodes>', 'what it reads, such as a,b.late; a query names its own', nameList)
    .option('--before <nodes>', 'services or sinks that will read it in place of those inputs', nameList)
    .option('--to <nodes>', 'services or sinks that will read it besides their other inputs', nameList)
    .option('--tables <names>', "the workflow's tables that it reads, such as vans,zones", nameList)
    .option('--share <percent>', 'read only this share of each input, such as 30%')
    .option('--by <field>', 'the field that decides which share a record falls in (default: vehicle)')
    .option('--replicas <n>', 'a number, a range such as 1-4, or auto (the default)', replicaRange);
  withChangeOptions(insertCommand).action(insert);

  const removeCommand = addCommand(program, 'remove', 'take a service out of a running workflow', [
    'remove smooth --bypass',
    'remove speeds --subtree --dry-run',
  ])
    .argument('<service>', 'the service to remove')
    .option('--subtree', 'also remove the services downstream, and the sinks left with no input')
    .addOption(new Option('--bypass', 'connect its readers to its inputs').conflicts('subtree'));
  withChangeOptions(withWindowOptions(removeCommand)).action(remove);

  const scaleCommand = addCommand(program, 'scale', 'fix the size of a pool, or hand it back to the scheduler', [
    'scale odometer 4',
    'scale odometer auto',
  ])
    .argument('<service>', 'the service to scale')
    .argument('<replicas>', 'a number, or auto', replicaCount);
  withChangeOptions(scaleCommand).action((service: string, replicas: number | 'auto', flags: ChangeFlags) =>
    sendChange(['services', service, 'scale'], { replicas }, flags),
  );

  const applyCommand = addCommand(program, 'apply', 'make a running workflow match its edited file, in one change', [
    'apply fleet.yaml --dry-run',
    'apply fleet.yaml --if-revision 7',
  ])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--reset-state <services>', 'services that start with no state, such as a,b', nameList)
    .option('--no-trial', 'do not try changed services on recent input first');
  withChangeOptions(withWindowOptions(applyCommand)).action(apply);
}

function withVersionOptions(command: Command, paramsHelp: string): Command {
  return withCodeOptions(command, paramsHelp)
    .option('--no-trial', 'do not try it on recent input first')
    .option('--since <when>', 'build its state from history: a duration such as 6h, or a time', moment)
    .option('--emit-past', 'send what it gives for that history to its sinks');
}

function withChangeOptions(command: Command): Command {
  return withClientOptions(
    command
      .option('--dry-run', 'check the change and show its effects, without making it')
      .option('--if-revision <n>', 'refuse unless this is still the running revision', wholeNumber(0))
      .option('--if-digest <digest>', 'refuse unless this is the change for which a dry run printed that digest'),
  );
}

function withWindowOptions(command: Command): Command {
  return command
    .option('--flush', 'emit the open windows of a removed service (the default)')
    .addOption(new Option('--discard', 'drop the open windows of a removed service').conflicts('flush'));
}

/** For the commands that switch a service to a version that the runtime already holds. */
function addSwitch(command: Command): void {
  withChangeOptions(command.option('--reset-state', 'start that version with no state')).action(
    (service: string, flags: ChangeFlags & PromoteOptions) =>
      sendChange(['services', service, command.name()], { resetState: flags.resetState, shadow: flags.shadow }, flags),
  );
}

async function deploy(service: string, file: string | undefined, flags: DeployFlags): Promise<void> {
  const { trial, resetState, shadow: durationMs, params, since } = flags;
  const mayKeepCode = (params ?? since) !== undefined && durationMs === undefined;
  const code = await (mayKeepCode ? optionalCodeAndParams : codeAndParams)(file, flags);
  if (durationMs === undefined)
    return sendChange(['services', service, 'deploy'], { ...code, trial, resetState }, flags);

  const client = new Client(flags);
  printNote(`Shadowing ${service} for ${durationMs / 1000} s. The new version's output is discarded.`);
  const body = { ...code, durationMs };
  const report = await client.post<ShadowReport>(['services', service, 'shadow'], body, { changes: false });
  const promote = ['contraflow promote', service, '--shadow', report.id, ...sameTarget(flags)].join(' ');
  const { broke, records } = report;
  const advice =
    broke?.side === 'new'
      ? ['Nothing was changed.']
      : ['Nothing was changed. To make this version live:', `  ${promote}`];
  printResult(flags, report, () => [
    ...(broke ? [`The shadow of ${service} ended early: ${formatProblem(broke)}`] : []),
    ...(broke && records === 0 ? [] : trialLines(report, 'Shadow')),
    '',
    ...advice,
  ]);
}

async function insert(service: string, file: string | undefined, flags: InsertFlags): Promise<void> {
  const { before, to, tables, trial } = flags;
  if (!flags.from && (!isSqlFile(file) || flags.share))
    throw usageError('--from is missing', 'Name what the service reads, as in --from vehicles.');
  const from = flags.from && (await writtenEdges(flags));
  const replicas = flags.replicas === 'auto' ? undefined : flags.replicas;
  const body = { ...(await codeAndParams(file, flags)), from, before, to, tables, replicas, trial };
  await sendChange(['services', service, 'insert'], body, flags);
}

/** Checked here too, so that a mistake is reported under the name of its flag. */
async function writtenEdges({ from = [], share, by }: InsertFlags): Promise<object[]> {
  const { edge } = await import('../../workflow/schema/nodes.js');
  const { hintOf } = await import('../../workflow/schema/values.js');
  if (by !== undefined && share === undefined) throw usageError('--by needs --share');
  const written = from.map((node) => ({ node, share, by }));
  const [issue] = written.flatMap((each) => edge.safeParse(each).error?.issues ?? []);
  if (!issue) return written;
  const flag = issue.path[0] === 'node' ? 'from' : String(issue.path[0]);
  throw usageError(`--${flag} ${issue.message}`, hintOf(issue));
}

function remove(service: string, flags: ChangeFlags & WindowFlags & RemoveOptions): Promise<void> {
  const { subtree, bypass } = flags;
  return sendChange(['services', service, 'remove'], { subtree, bypass, windows: openWindows(flags) }, flags);
}

async function apply(file: string, flags: ChangeFlags & WindowFlags & ApplyOptions): Promise<void> {
  const { spec, bundles, warnings } = await compileWorkflow(file);
  printWarnings(warnings);
  const { resetState, trial } = flags;
  const body = { spec, bundles, ...noted(), resetState, trial, windows: openWindows(flags) };
  await sendChange(['apply'], body, flags);
}

function openWindows({ flush, discard }: WindowFlags): OpenWindows | undefined {
  return discard ? 'discard' : flush ? 'flush' : undefined;
}

async function sendChange(path: string[], body: object, flags: ChangeFlags): Promise<void> {
  const { dryRun, ifRevision, ifDigest, since, keepState, emitPast, allowOutside } = flags;
  refuseWithoutSince(flags);
  const client = new Client(flags);
  const past = { since, keepState, emitPast, allowOutside };
  const sent = client.post<ChangeResult>(path, { ...body, ...past, dryRun, ifRevision, ifDigest });
  const change = await (since === undefined ? sent : withProgress(sent, client, path[1]));
  printWarnings(change.warnings);
  if (change.backfill) printFindings(change.backfill);
  printResult(flags, change, () => changeLines(change, dryRun).map(printable));
}

/** A Ctrl-C ends the command, and the runtime gives up a backfill whose client has gone. */
async function withProgress<T>(change: Promise<T>, client: Client, service: string): Promise<T> {
  const progress = new Progress();
  const show = ({ workflows }: RuntimeStatus): void => {
    const backfill = workflows.flatMap(({ backfills = [] }) => backfills).find((it) => it.service === service);
    if (backfill && timer.hasRef()) progress.show(backfill);
  };
  const timer = setInterval(() => client.get<RuntimeStatus>(['status']).then(show, () => {}), PROGRESS_MS);
  process.once('SIGINT', () => {
    progress.clear();
    printNote(
      'Cancelled. Unless the new version had just taken over, the old one runs on; `contraflow history` tells.',
    );
    process.exit(130);
  });
  return change.finally(() => {
    clearInterval(timer.unref());
    progress.clear();
  });
}

function changeLines(change: ChangeResult, dryRun: boolean | undefined): string[] {
  const { applied, revision, digest, seq, summary, effects, trials, pausedMs, backfill } = change;
  if (!applied && summary.length === 0) return [`Nothing differs from revision ${revision}, which runs on.`];
  return [
    ...summary,
    ...effects.map((effect) => `  ${effect}`),
    ...trials.flatMap((trial) => (dryRun ? ['', ...trialLines(trial, 'Trial'), ''] : [trialLine(trial, 'Trial')])),
    ...(backfill ? [`It was run over ${spanText(backfill)}, and gave ${counted(backfill.outputs, 'record')}.`] : []),
    applied
      ? `Revision ${revision} is live from message ${seq}; paused ${pausedMs.toFixed(1)} ms.`
      : `Nothing was changed. To make exactly this change, replace --dry-run with --if-revision ${revision} --if-digest ${digest}`,
  ];
}

function replicaRange(text: string): ReplicaRange | 'auto' {
  if (text === 'auto') return text;
  const [, min, max = min] = /^(\d+)(?:(?:-|\.\.)(\d+))?$/.exec(text) ?? [];
  if (Number(min) >= 1 && Number(min) <= Number(max)) return { min: Number(min), max: Number(max) };
  throw new InvalidArgumentError('Give a whole number from 1, a range such as 1-4, or auto.');
}

function replicaCount(text: string): number | 'auto' {
  if (text === 'auto') return text;
  if (/^0*[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1, or auto.');
}

const VALUE_LENGTH = 300;

type Kind = 'Trial' | 'Shadow';

/** The report of a trial or a shadow, in one sentence. */
function trialLine(report: TrialReport, kind: Kind): string {
  const { service, records, missed, old, new: next, differing, notTried } = report;
  if (notTried?.side === 'new') return `${kind} of ${service}: not tried, because ${notTried.reason}.`;
  const alone = notTried ? ` The running version was not tried, because ${notTried.reason}.` : '';
  if (records === 0) return `${kind} of ${service}: there was no input to try it on.${alone}`;
  const facts = [counted(records, 'record')];
  if (missed > 0) facts.push(`${grouped(missed)} more left out`);
  if (old) facts.push(`${grouped(differing)} with different output`);
  facts.push(counted(next.errors, 'error'));
  return `${kind} of ${service}: ${facts.join(', ')}.${alone}`;
}

function trialLines(report: TrialReport, kind: Kind): string[] {
  if (report.records === 0) return [trialLine(report, kind)];
  const versions: [string, VersionFigures][] = [['new', report.new]];
  if (report.old) versions.unshift(['old', report.old]);
  const rows = versions.map(([which, { version, outputs, errors, microsecondsPerRecord }]) => [
    `${which} v${version}`,
    outputs,
    errors,
    `${microsecondsPerRecord.toFixed(1)} µs`,
  ]);
  return [
    trialLine(report, kind),
    ...table(['VERSION', 'OUTPUTS', 'ERRORS', 'COST/RECORD'], rows),
    ...versions.flatMap(([which, figures]) => errorLines(which, figures)),
    ...differenceLines(report),
  ];
}

function errorLines(which: string, { problems }: VersionFigures): string[] {
  if (problems.length === 0) return [];
  const lines = problems.map((problem) => `  ${grouped(problem.count)} × ${shortened(formatProblem(problem), 500)}`);
  return ['', `Errors of the ${which} version:`, ...lines];
}

function differenceLines({ differences, differing }: TrialReport): string[] {
  if (differences.length === 0) return [];
  const shown = (value: unknown): string => shortened(JSON.stringify(value), VALUE_LENGTH);
  const outputs = (values: unknown[]): string => values.map(shown).join(' ') || '(nothing)';
  return [
    '',
    `Differences (${differences.length} of ${grouped(differing)}):`,
    ...differences.flatMap((difference) => [
      `  in   ${difference.input === undefined ? '(a timer)' : shown(difference.input)}`,
      `    old  ${outputs(difference.old)}`,
      `    new  ${outputs(difference.new)}`,
    ]),
  ];
}
