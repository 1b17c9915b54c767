/** The commands that show the tokens of a runtime on this machine: `dashboard` and `token`. */

import { Argument, type Command } from 'commander';
import { accessFile, keptTokens, ROLES, type Role, readAccess, signInLink, TOKEN_VARIABLES } from '../../api/access.js';
import { ContraflowError } from '../../base/errors.js';
import { addCommand, DEFAULT_DATA_DIR } from '../options.js';
import { print, printJson, printResult, table } from '../output.js';

type TokenFlags = { dataDir: string; json?: boolean };

export function addTokenCommands(program: Command): void {
  addCommand(program, 'dashboard', 'print a link that signs in to the dashboard', [
    'dashboard',
    'dashboard --read-only',
  ])
    .option('--read-only', 'a link that can look but change nothing')
    .option('--data-dir <dir>', "the runtime's data directory", DEFAULT_DATA_DIR)
    .option('--json', 'print the result as JSON')
    .action(printLink);

  addCommand(program, 'token', 'show the tokens that a runtime on this machine has made', ['token', 'token ingest'])
    .addArgument(new Argument('[kind]', 'print only this one, bare').choices(ROLES))
    .option('--data-dir <dir>', "the runtime's data directory", DEFAULT_DATA_DIR)
    .option('--json', 'print the result as JSON')
    .action(showTokens);
}

function printLink({ readOnly, dataDir, json }: TokenFlags & { readOnly?: boolean }): void {
  const access = readAccess(dataDir);
  if (!access.url) {
    throw new ContraflowError('NOT_FOUND', {
      message: `${accessFile(dataDir)} names no running runtime`,
      hint: 'Start one with `contraflow run`, or give its --data-dir.',
    });
  }
  const role = readOnly ? 'read' : 'full';
  const token = keptTokens(access)[role] ?? process.env[TOKEN_VARIABLES[role]];
  if (!token) {
    throw new ContraflowError('NOT_FOUND', {
      message: `The runtime took its ${role} token from ${TOKEN_VARIABLES[role]}, which is not set here`,
      hint: `Set it, or open ${access.url} and paste the token.`,
    });
  }
  const link = signInLink(access.url, token);
  printResult({ json }, { link }, () => link);
}

function showTokens(kind: Role | undefined, { dataDir, json }: TokenFlags): void {
  const kept = keptTokens(readAccess(dataDir));
  const wanted = kind ? [kind] : ROLES;
  if (wanted.every((role) => kept[role] === undefined)) {
    throw new ContraflowError('NOT_FOUND', {
      message: `There is no ${kind ? `${kind} ` : ''}token in ${accessFile(dataDir)}`,
      hint: `The first \`run\` makes one, unless it is given ${TOKEN_VARIABLES[kind ?? 'full']}. Is --data-dir right?`,
    });
  }
  const rows = wanted.map((role) => [role, kept[role] ?? `(set by ${TOKEN_VARIABLES[role]})`]);
  if (json) printJson(Object.fromEntries(wanted.map((role) => [role, kept[role] ?? null])));
  else print(kind ? rows[0][1] : table(['KIND', 'TOKEN'], rows).join('\n'));
}
