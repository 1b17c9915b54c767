import { messageOf } from '../../base/errors.js';
import { didYouMean } from '../../workflow/suggest.js';
import type { Params } from '../service.js';
import type { Param } from './param.js';

export type ParamsOf<Shape extends Record<string, Param<unknown>>> = { [Name in keyof Shape]: ReturnType<Shape[Name]> };

// An intersection, since with a plain function type TypeScript types `pipeline` before it has inferred the params.
export type ParamSchema<P> = ((given: Params) => P) & { readonly names: readonly string[] };

export interface ParamFault {
  name: string;
  message: string;
}

/** Keeps the faults apart, so that each can be shown at its own line of a workflow. */
export class ParamError extends TypeError {
  constructor(readonly faults: ParamFault[]) {
    super(faults.map(({ message }) => message).join('\n  '));
  }
}

/** Makes a service's `params` function. It fills in defaults, and reports every fault at once. */
export function paramSchema<Shape extends Record<string, Param<unknown>>>(shape: Shape): ParamSchema<ParamsOf<Shape>> {
  const names = Object.keys(shape);
  const known = names.length > 0 ? `The parameters are ${names.join(', ')}.` : 'The service takes none.';
  const read = (given: Params): ParamsOf<Shape> => {
    const faults = Object.keys(given)
      .filter((name) => !names.includes(name))
      .map((name) => ({ name, message: `there is no parameter "${name}". ${didYouMean(name, names) ?? known}` }));
    const params: Params = {};
    for (const name of names) {
      try {
        // A key left empty in a workflow file counts as left out.
        params[name] = shape[name](given[name] === null || given[name] === '' ? undefined : given[name]);
      } catch (error) {
        faults.push({ name, message: `"${name}" ${messageOf(error)}` });
      }
    }
    if (faults.length > 0) throw new ParamError(faults);
    return params as ParamsOf<Shape>;
  };
  return Object.assign(read, { names });
}
