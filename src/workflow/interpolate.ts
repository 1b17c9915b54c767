import type { Problem } from '../base/errors.js';
import { didYouMean } from './suggest.js';

export type Environment = Record<string, string | undefined>;

export interface Variable {
  name: string;
  value: string;
}

interface Interpolated {
  text: string;
  /** What the variables held, and what only looks like a variable: either may be part of a secret. */
  values: Variable[];
  problems: Problem[];
}

/** Fills in environment variables. What a variable holds is taken as it is, and not searched for further variables. */
export function interpolate(text: string, env: Environment): Interpolated {
  const values: Variable[] = [];
  const problems: Problem[] = [];
  const filled = text.replace(/\$\$\{|\$\{([^{}]*(?:\{[^{}]*\}[^{}]*)*)\}|\$\{/g, (whole, inside?: string) => {
    if (whole === '$${') return '${';
    const [, name, fallback] = /^([A-Za-z_]\w*)(?::-(.*))?$/s.exec(inside ?? '') ?? [];
    if (name === undefined) {
      const hint = `Write \${NAME} or \${NAME:-default}; for a literal "\${", write "$\${".`;
      problems.push({ message: `"${whole}" is not a reference to an environment variable`, hint });
      values.push({ name: '', value: whole });
      return whole;
    }
    const value = Object.hasOwn(env, name) ? env[name] : undefined;
    if (fallback !== undefined && !value) {
      const nested = interpolate(fallback, env);
      problems.push(...nested.problems);
      values.push(...nested.values);
      return nested.text;
    }
    if (value) values.push({ name, value });
    if (value !== undefined) return value;
    const defined = Object.keys(env).filter((key) => env[key] !== undefined);
    const hint = didYouMean(name, defined) ?? `Set it, or give a default: \${${name}:-value}`;
    problems.push({ message: `the environment variable ${name} is not set`, hint });
    return whole;
  });
  return { text: filled, values, problems };
}
