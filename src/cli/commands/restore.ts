import type { Command } from 'commander';
import type { RestoreOptions } from '../../storage/backup.js';
import { addCommand, DEFAULT_DATA_DIR } from '../options.js';
import { print, printJson, timeText } from '../output.js';

export function restoreCommand(program: Command): void {
  addCommand(program, 'restore', 'put a backup into a data directory that does not hold its workflow', [
    'restore fleet.backup --data-dir /var/lib/contraflow',
    'restore fleet.backup --data-dir trial --new-sessions',
  ])
    .argument('<file>', 'a file that `contraflow backup` wrote')
    .option('--data-dir <dir>', 'where to restore it; no runtime may be using it', DEFAULT_DATA_DIR)
    .option('--new-sessions', "do not take over the original's MQTT sessions")
    .option('--json', 'print the result as JSON')
    .action(async (file: string, flags: RestoreOptions & { json?: boolean }) => {
      const { restoreBackup } = await import('../../storage/backup.js');
      const restored = await restoreBackup(file, flags);
      if (flags.json) return printJson(restored);
      print(`Restored ${restored.workflow}, as it was at ${timeText(restored.takenAt)}, into ${flags.dataDir}.`);
      print(
        restored.sameSessions
          ? "It takes over the original's MQTT sessions: stop the original before you run it."
          : 'It starts new MQTT sessions, unless the workflow sets a clientId: what brokers queued for the original stays there.',
      );
      print('Output that was delivered around that time or later may be delivered again.');
    });
}
