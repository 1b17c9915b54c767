/** The query that `sql` was given, and how its faults and findings are shown at their place in it. */

import { ContraflowError, type Place, type Problem } from '../../base/errors.js';
import { printable } from '../../base/redaction.js';
import type { QueryText } from '../../runtime/modules/bundle.js';
import type { Cause, ReplayOptions } from '../../runtime/public/handles.js';
import type { ClientOptions } from '../client.js';
import { causeText } from '../history.js';

export interface SqlFlags extends ClientOptions, Partial<Pick<ReplayOptions, 'since' | 'until' | 'allowOutside'>> {
  functions?: string;
  params?: Record<string, unknown>;
  timezone?: string;
  profile?: string;
  source?: Record<string, unknown>;
}

/** How the runtime names the text of a query that has no file. */
const IN_SERVICE = /^services\.query_*\.sql$/;
const BEFORE_CARET = 70;
const AFTER_CARET = 40;

export class GivenQuery implements QueryText {
  constructor(
    readonly text: string,
    readonly file?: string,
  ) {}

  /** A problem within the query gets its line, with a caret. */
  shown(problem: Problem): Problem {
    const { place, hint } = problem;
    if (!place || !this.holds(place)) return problem;
    const lines = [...this.excerpt(place), ...(hint ? [hint.replace('under "functions"', 'with --functions')] : [])];
    return { ...problem, place: { ...place, file: this.file ?? 'query' }, hint: lines.join('\n  ') || undefined };
  }

  shownError(error: unknown): unknown {
    if (!(error instanceof ContraflowError)) return error;
    const problems = error.problems.map((problem) => this.shown(problem));
    return new ContraflowError(error.code, problems);
  }

  causeText(cause: Cause): string {
    return causeText(cause, (problem) => this.shown(problem));
  }

  private holds({ file }: Place): boolean {
    return file === this.file || IN_SERVICE.test(file);
  }

  private excerpt({ line, column }: Place): string[] {
    const whole = this.text.split(/\r\n?|\n/)[(line ?? 0) - 1]?.replaceAll('\t', ' ');
    if (!whole?.trim() || column === undefined) return [];
    const [before, after] = [whole.slice(0, column - 1), whole.slice(column - 1)].map(printable);
    const head = before.length > BEFORE_CARET ? `…${before.slice(-BEFORE_CARET)}` : before;
    const tail = after.length > AFTER_CARET ? `${after.slice(0, AFTER_CARET)}…` : after;
    return [head + tail, `${' '.repeat([...head].length)}^`];
  }
}
