/** A resize with its load, as both the runtime's summary and the default scheduler's reason word it. */
const RESIZE = /^(\S+ (?:grows|shrinks) from \d+ to \d+) .*records\/s.* waiting\.?$/;
const OTHERS = /^and \d+ more pools?\.$/;

/** The reason to show people beside a summary: none, if all that it does is repeat the summary. */
export function furtherReason({ summary, reason }: { summary: string[]; reason?: string }): string | undefined {
  const resizes = summary.flatMap((line) => RESIZE.exec(line)?.[1] ?? []);
  const repeats = (clause: string): boolean => OTHERS.test(clause) || resizes.includes(RESIZE.exec(clause)?.[1] ?? '');
  return reason?.split('; ').every(repeats) ? undefined : reason;
}
