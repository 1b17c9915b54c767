import type { Command } from 'commander';
import { addCommand } from '../options.js';
import { print, printJson, shellWord } from '../output.js';

export function initCommand(program: Command): void {
  addCommand(program, 'init', 'start a project: a workflow, a service and its test', ['init my-fleet'])
    .argument('[dir]', 'its folder, which is made if need be; no file is overwritten', '.')
    .option('--json', 'print the result as JSON')
    .action(init);
}

async function init(dir: string, { json }: { json?: boolean }): Promise<void> {
  const { createProject } = await import('../init/create-project.js');
  const project = createProject(dir);
  if (json) return printJson(project);
  const enter = project.folder === process.cwd() ? [] : [`cd ${shellWord(dir)}`];
  const indented = (lines: string[]): string => lines.map((line) => `  ${line}`).join('\n');
  print(`Made a project in ${project.folder}:\n${indented(project.files)}\n`);
  print(`Next:\n${indented([...enter, 'npm install', 'npm test', 'npm start'])}`);
}
