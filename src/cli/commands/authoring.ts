import { type Command, Option } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import { type Diagram, diagramOf, RENDERERS } from '../../workflow/diagram.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { counted, print, printJson, printWarnings, shellWord } from '../output.js';

export function initCommand(program: Command): void {
  addCommand(program, 'init', 'start a project: a workflow, a service and its test', ['init my-fleet'])
    .argument('[dir]', 'its folder, which is made if need be; no file is overwritten', '.')
    .option('--json', 'print the result as JSON')
    .action(init);
}

async function init(dir: string, { json }: { json?: boolean }): Promise<void> {
  const { createProject } = await import('../new-project.js');
  const project = createProject(dir);
  if (json) return printJson(project);
  const enter = project.folder === process.cwd() ? [] : [`cd ${shellWord(dir)}`];
  const indented = (lines: string[]): string => lines.map((line) => `  ${line}`).join('\n');
  print(`Made a project in ${project.folder}:\n${indented(project.files)}\n`);
  print(`Next:\n${indented([...enter, 'npm install', 'npm test', 'npm start'])}`);
}

export function checkCommand(program: Command): void {
  addCommand(program, 'check', 'validate a workflow and load its services, without running it', ['check fleet.yaml'])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--json', 'print the result as JSON')
    .action(check);
}

async function check(file: string, options: { json?: boolean }): Promise<void> {
  const { checkWorkflow } = await import('../../app/runtime.js');
  const { spec, services, warnings } = await checkWorkflow(file);
  // Names only: the settings of sources and sinks may hold passwords.
  const sources = Object.keys(spec.sources);
  const sinks = Object.keys(spec.sinks);
  printWarnings(warnings);
  if (options.json) return printJson({ name: spec.name, sources, services, sinks, warnings });

  const parts = [counted(sources.length, 'source'), counted(services.length, 'service'), counted(sinks.length, 'sink')];
  print(`Workflow ${spec.name} is valid: ${parts.join(', ')}.`);
  for (const { name, version, keyed } of services) print(`  ${name} v${version}, ${keyed ? 'keyed' : 'stateless'}`);
}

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

interface GraphOptions extends ClientOptions {
  format: keyof typeof RENDERERS;
}

export function graphCommand(program: Command): void {
  const command = addCommand(program, 'graph', 'draw a workflow as Mermaid, DOT or a Petri net', [
    'graph fleet.yaml',
    'graph fleet.yaml --format dot | dot -Tsvg > fleet.svg',
    'graph --format pnml > running.pnml',
  ])
    .argument('[workflow]', 'a workflow file; left out, the running workflow with its present replicas')
    .addOption(new Option('--format <format>', 'what to print').choices(Object.keys(RENDERERS)).default('mermaid'));
  withClientOptions(command).action(async (file: string | undefined, options: GraphOptions) => {
    const diagram = await (file === undefined ? createClient(options).get<Diagram>(['graph']) : read(file, options));
    if (options.json) printJson(diagram);
    else print(RENDERERS[options.format](diagram));
  });
}

async function read(file: string, { url, dataDir, workflow }: GraphOptions): Promise<Diagram> {
  if (url ?? dataDir ?? workflow) {
    throw new ContraflowError('BAD_REQUEST', 'give a workflow file or point to a running workflow, not both');
  }
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const { spec, warnings } = await loadWorkflow(file);
  printWarnings(warnings);
  return diagramOf(spec);
}
