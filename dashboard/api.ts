import type { Problem } from '../src/base/errors.js';

type Query = Record<string, string | number | undefined>;

/** Status 0 means that no answer came. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly problems: Problem[],
  ) {
    super(problems[0]?.message);
  }
}

export function apiError(thrown: unknown): ApiError {
  if (thrown instanceof ApiError) return thrown;
  return new ApiError(0, [{ message: 'The runtime does not answer' }]);
}

/** What the page itself will not send. */
export const refusal = (message: string, hint?: string): ApiError => new ApiError(400, [{ message, hint }]);

const READ_LIMIT_MS = 10_000;

/** Addresses are relative, so the page also works below a proxy's prefix. */
export class Api {
  constructor(
    private readonly token: string,
    private readonly workflow?: string,
  ) {}

  of(workflow: string | undefined): Api {
    return new Api(this.token, workflow);
  }

  async get<T>(path: string, query: Query = {}): Promise<T> {
    return (await this.request(path, query, { signal: AbortSignal.timeout(READ_LIMIT_MS) })).json();
  }

  async post<T>(path: string, body: object): Promise<T> {
    return (await this.request(path, {}, { method: 'POST', body: JSON.stringify(body) })).json();
  }

  /** Gives the lines of an NDJSON answer as they come. With `sent`, it is a POST. */
  async *lines<T>(path: string, query: Query, signal: AbortSignal, sent?: object): AsyncGenerator<T[]> {
    const { body } = await this.request(path, query, {
      signal,
      ...(sent && { method: 'POST', body: JSON.stringify(sent) }),
    });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = '';
    for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
      const lines = (rest + part.value).split('\n');
      rest = lines.pop() ?? '';
      yield lines.map((line) => JSON.parse(line));
    }
  }

  private async request(path: string, query: Query, init: RequestInit): Promise<Response> {
    const given = Object.entries({ workflow: this.workflow, ...query }).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
    const headers = { authorization: `Bearer ${this.token}` };
    const response = await fetch(`api/v1/${path}?${search}`, { ...init, headers, cache: 'no-store' });
    if (response.ok) return response;
    const answer = await response.json().catch(() => undefined);
    throw new ApiError(response.status, answer?.error?.problems ?? [{ message: `The answer was ${response.status}` }]);
  }
}

export const servicePath = (service: string, verb: string): string => `services/${encodeURIComponent(service)}/${verb}`;
