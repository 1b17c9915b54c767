import type { Command } from 'commander';
import { addCommand } from '../options.js';

export function schemaCommand(program: Command): void {
  addCommand(program, 'schema', 'print the JSON Schema of workflow files, for an editor', [
    'schema > workflow.schema.json',
  ])
    .option('--json', 'changes nothing: the schema is JSON')
    .action(async () => {
      const { workflowJsonSchema } = await import('../../workflow/schema/json-schema.js');
      // Not printJson, which would take the entry for a key such as "password" for a secret.
      process.stdout.write(`${JSON.stringify(workflowJsonSchema(), null, 2)}\n`);
    });
}
