import { type Command, Option } from 'commander';
import type { ShadowReport } from '../../runtime/public/changes.js';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { createClient, sameTarget } from '../client.js';
import { addCommand, positiveDuration } from '../options.js';
import { print, printJson, printNote } from '../output.js';
import { type CodeFlags, codeAndParams, withCodeOptions, withFilesRead } from '../service-code.js';
import { trialLines } from '../trial-text.js';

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
