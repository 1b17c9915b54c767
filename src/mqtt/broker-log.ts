import type { Logger } from '../telemetry/logger.js';

const PERIOD_MS = 60_000;
const LINES_PER_USER = 10;
const LONGEST_TEXT = 2000;

/** Warns of what the embedded broker's clients do, without letting them fill the log or drown each other out. */
export class ClientLog {
  /** What was said of each user in this period. Only known users are named, so it is bounded. */
  private readonly said = new Map<string | undefined, Set<string>>();
  private since = Number.NEGATIVE_INFINITY;

  constructor(private readonly log: Logger) {}

  warn({ user, clientId }: { user?: string; clientId?: string }, message: string): void {
    if (performance.now() - this.since >= PERIOD_MS) {
      this.since = performance.now();
      this.said.clear();
    }
    const said = this.said.get(user) ?? new Set();
    const text = message.slice(0, LONGEST_TEXT);
    if (said.size > LINES_PER_USER || said.has(text)) return;
    this.said.set(user, said.add(text));
    const fields = { user, client: clientId?.slice(0, LONGEST_TEXT) };
    if (said.size <= LINES_PER_USER) this.log.warn(fields, text);
    else this.log.warn({ user }, 'The embedded broker has more such warnings, and leaves them out for up to a minute');
  }
}
