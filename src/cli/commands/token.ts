import { Argument, type Command } from 'commander';
import { ROLES, type Role, TOKEN_VARIABLES } from '../../api/tokens.js';
import { ContraflowError } from '../../base/errors.js';
import { accessFile, keptTokens, readAccess } from '../access-file.js';
import { addCommand, DEFAULT_DATA_DIR } from '../options.js';
import { print, printJson, table } from '../output.js';

export function tokenCommand(program: Command): void {
  addCommand(program, 'token', 'show the tokens that a runtime on this machine has made', ['token', 'token ingest'])
    .addArgument(new Argument('[kind]', 'print only this one, bare').choices(ROLES))
    .option('--data-dir <dir>', "the runtime's data directory", DEFAULT_DATA_DIR)
    .option('--json', 'print the result as JSON')
    .action(showTokens);
}

function showTokens(kind: Role | undefined, { dataDir, json }: { dataDir: string; json?: boolean }): void {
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
