/** Who gets into the embedded broker, over what, which topics are open to each user, and the log of refusals. */
import type { Socket } from 'node:net';
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls';
import { ContraflowError } from '../../base/errors.js';
import { readIdentity, sameSecret } from '../../base/listening.js';
import type { Logger } from '../../telemetry/logger.js';
import { openBrokerProblem } from '../../workflow/schema/workflow.js';
import type { BrokerSpec, BrokerUser } from '../../workflow/spec.js';
import { covers, filterForUser, toTopicLevel } from '../../workflow/topics.js';

/** Where the workflows on a broker listen and publish. */
export interface WorkflowTopics {
  sourceFilters(): string[];
  hasSource(topic: string): boolean;
  hasSink(topic: string): boolean;
}

export class BrokerGate {
  private readonly secureContext: SecureContext | undefined;
  /** With `{user}` filled in. */
  private readonly users: Map<string, BrokerUser> | undefined;

  /** Throws if the broker must not, or cannot, listen with these settings. */
  constructor(readonly spec: BrokerSpec) {
    // A workflow that came through the API or the library has not passed a file's checks.
    const problem = openBrokerProblem(spec);
    if (problem) throw new ContraflowError('LISTEN_FAILED', problem);
    this.secureContext = spec.tls && createSecureContext(readIdentity(spec.tls, 'broker.tls'));
    this.users = spec.users && new Map(Object.entries(spec.users).map(([name, user]) => [name, filledIn(name, user)]));
  }

  /** Each connection is wrapped by itself, so that a live change can turn TLS on with the port kept open. */
  secure(socket: Socket): Socket {
    const { secureContext } = this;
    return secureContext ? new TLSSocket(socket, { isServer: true, secureContext }) : socket;
  }

  /** Who the client is, if it may connect. A broker with no users knows nobody by name. */
  signIn(username: string | undefined, password: Buffer | undefined): { user?: string } | undefined {
    if (!this.users) return {};
    const expected = this.users.get(username ?? '')?.password;
    // Compared for an unknown user too, so that the time taken does not tell which names exist.
    const matches = sameSecret(password ?? Buffer.alloc(0), Buffer.from(expected ?? '')) && Boolean(expected);
    return matches ? { user: username ?? '' } : undefined;
  }

  knows(user: string | undefined): boolean {
    return this.users ? user !== undefined && this.users.has(user) : user === undefined;
  }

  samePassword(user: string | undefined, before: BrokerGate): boolean {
    return this.knows(user) && this.rightsOf(user)?.password === before.rightsOf(user)?.password;
  }

  maySubscribe(user: string | undefined, filter: string): boolean {
    return !this.users || Boolean(this.rightsOf(user)?.subscribe?.some((allowed) => covers(allowed, filter)));
  }

  /** Why the user may not publish there, with the remedy. */
  publishRefusal(user: string | undefined, topic: string, topics: WorkflowTopics): string | undefined {
    if (topic.startsWith('$SYS/')) return '$SYS topics are reserved';
    if (!this.users) return undefined;
    const rights = this.rightsOf(user);
    if (user === undefined || !rights) return 'its sender is not among the users';
    if (rights.publish) {
      if (rights.publish.some((allowed) => covers(allowed, topic))) return undefined;
      return `it is not in the user's publish list. ${this.remedy(user, 'publish', topic)}`;
    }
    const hasSource = topics.hasSource(topic);
    if (hasSource && !topics.hasSink(topic)) return undefined;
    // A list replaces the default, so the line must also name where the sources listen.
    const remedy = this.remedy(user, 'publish', topic, topics.sourceFilters());
    return `${hasSource ? 'a sink publishes there' : 'no source listens there'}. ${remedy}`;
  }

  /** The line of the workflow that would allow it. */
  remedy(user: string, list: 'publish' | 'subscribe', filter: string, byDefault: string[] = []): string {
    const written = this.spec.users?.[user];
    const own = toTopicLevel(user);
    const wanted = filter
      .split('/')
      .map((level) => (level === own ? '{user}' : /[{}\p{Cc}]/u.test(level) ? '+' : level));
    const kept = (typeof written === 'object' && written[list]) || byDefault;
    const line = `${list}: [${[...new Set([...kept, wanted.join('/')])].map((item) => JSON.stringify(item)).join(', ')}]`;
    return typeof written === 'object'
      ? `To allow it, give broker.users.${user} the line ${line}`
      : `To allow it, write broker.users.${user} as { password: PASSWORD, ${line} }`;
  }

  private rightsOf(user: string | undefined): BrokerUser | undefined {
    return user === undefined ? undefined : this.users?.get(user);
  }
}

function filledIn(name: string, user: string | BrokerUser): BrokerUser {
  if (typeof user === 'string') return { password: user };
  const fill = (filters?: string[]): string[] | undefined => filters?.map((filter) => filterForUser(filter, name));
  return { password: user.password, publish: fill(user.publish), subscribe: fill(user.subscribe) };
}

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
