import { type Command, InvalidArgumentError } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import type { ReplicaRange } from '../../workflow/spec.js';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand, nameList } from '../options.js';
import { type CodeFlags, codeAndParams, withCodeOptions } from '../service-code.js';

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
