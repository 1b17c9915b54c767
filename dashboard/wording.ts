/** The runtime's advice names flags and commands. The page has controls in their place. */

/** The labels of those controls. */
export const CONTROLS = {
  resetState: 'Start empty',
  since: 'Build it from history',
  noTrial: 'Skip the trial',
  allowOutside: 'Let it call the outside world for past records',
  subtree: 'Remove all that is downstream too',
  bypass: 'Bypass it',
  from: 'Reads from',
  to: 'Also feeds',
};

const FLAGS: Record<string, string> = {
  '--reset-state': CONTROLS.resetState,
  '--since': CONTROLS.since,
  '--no-trial': CONTROLS.noTrial,
  '--allow-outside': CONTROLS.allowOutside,
  '--subtree': CONTROLS.subtree,
  '--bypass': CONTROLS.bypass,
  '--from': CONTROLS.from,
  '--to': CONTROLS.to,
};

const PHRASES: [string, string][] = [
  ['Deploy with --shadow, then promote.', 'Run the shadow again, and then promote it.'],
  ['`contraflow status` shows the nodes', 'The Machines tab shows the nodes'],
  ['the revision in `contraflow status`', 'the revision in the header'],
];

const FLAG = new RegExp(`(?:\\b([Pp])ass |(?<![\\w-]))(${Object.keys(FLAGS).join('|')})(?![\\w-])`, 'g');
const COMMAND_LINE = /(?<![\w-])--[a-z]|`contraflow /;

export function inPageWords(text: string): string {
  return PHRASES.reduce((sofar, [phrase, own]) => sofar.replace(phrase, own), text).replace(
    FLAG,
    (_whole, pass: string | undefined, flag: string) =>
      `${pass === undefined ? '' : pass === 'P' ? 'Choose ' : 'choose '}“${FLAGS[flag]}”`,
  );
}

/** Advice that only the command line could follow is left out. */
export function adviceInPageWords(hint: string): string {
  return inPageWords(hint)
    .split(/(?<=\.) /)
    .filter((sentence) => !COMMAND_LINE.test(sentence))
    .join(' ');
}

/** The history holds a refusal as it is printed, with its advice on lines that are indented. */
export function reasonInPageWords(reason: string): string {
  return reason
    .split('\n')
    .map((line) => (line.startsWith('  ') ? adviceInPageWords(line) : inPageWords(line)))
    .join('\n');
}
